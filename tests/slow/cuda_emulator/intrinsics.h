// The CUDA keywords, types and intrinsics that native/cuda uses, for a host compiler.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "scheduler.h"

#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(thread_count)
#define __shared__ thread_local
#define __align__(bytes) __attribute__((aligned(bytes)))

using half = _Float16;
using std::min;

// clang-format off
struct alignas(4) half2 { half x, y; };
struct alignas(8) uint2 { uint32_t x, y; };
struct alignas(16) uint4 { uint32_t x, y, z, w; };
struct float3 { float x, y, z; };
struct alignas(16) float4 { float x, y, z, w; };
// clang-format on

inline uint4 make_uint4(uint32_t x, uint32_t y, uint32_t z, uint32_t w) { return {x, y, z, w}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
inline void sincospif(float x, float* sine, float* cosine) { *sine = std::sin(M_PI * x), *cosine = std::cos(M_PI * x); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline half __ushort_as_half(uint16_t bits) { return std::bit_cast<half>(bits); }
inline half __float2half(float x) { return x; }
inline float __half2float(half x) { return x; }
inline half2 __floats2half2_rn(float x, float y) { return {half(x), half(y)}; }
inline half2 __float2half2_rn(float x) { return __floats2half2_rn(x, x); }
inline half2 __half2half2(half x) { return {x, x}; }
inline half2 __hsub2(half2 a, half2 b) { return {half(a.x - b.x), half(a.y - b.y)}; }
inline half2 __hmul2(half2 a, half2 b) { return {half(a.x * b.x), half(a.y * b.y)}; }

template <class T>
T __ldg(const T* pointer) {
    return *pointer;
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
    const auto bytes = std::bit_cast<std::array<uint8_t, 8>>(uint2{low, high});
    uint32_t result = 0;
    for (int i = 0; i < 4; ++i) result |= uint32_t{bytes[selectors >> 4 * i & 7]} << 8 * i;
    return result;
}

inline float __shfl_xor_sync(unsigned, float value, int lane_mask) {
    const LaneWords* lanes = exchange_in_warp({std::bit_cast<uint32_t>(value)});
    return std::bit_cast<float>(lanes[threadIdx.x % WARP_SIZE ^ lane_mask][0]);
}

inline void emulate_prefetch(const void*) {}

// mma.m16n8k16. With t = lane_in_group, lane 4 * group + t holds the elements k = 2t and 2t + 1 of row `group` of A in
// a0, of row `group + 8` in a1, and of column `group` of B in b0. a2, a3 and b1 hold the elements k + 8. The lane
// accumulates columns 2t and 2t + 1 of row `group` in c0 and c1, and of row `group + 8` in c2 and c3.
inline void emulate_mma(float& c0, float& c1, float& c2, float& c3, uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3,
                        uint32_t b0, uint32_t b1) {
    const LaneWords* lanes = exchange_in_warp({a0, a1, a2, a3, b0, b1});
    const int group = threadIdx.x % WARP_SIZE / 4, lane_in_group = threadIdx.x % 4;
    const auto compute_dot_product = [&](int is_lower_row, int column) {
        float sum = 0;
        for (int source_lane = 0; source_lane < 4; ++source_lane)
            for (int k_half : {0, 1}) {
                const auto a = std::bit_cast<half2>(lanes[4 * group + source_lane][2 * k_half + is_lower_row]);
                const auto b = std::bit_cast<half2>(lanes[4 * column + source_lane][4 + k_half]);
                sum += float(a.x) * float(b.x) + float(a.y) * float(b.y);
            }
        return sum;
    };
    c0 += compute_dot_product(0, 2 * lane_in_group), c1 += compute_dot_product(0, 2 * lane_in_group + 1);
    c2 += compute_dot_product(1, 2 * lane_in_group), c3 += compute_dot_product(1, 2 * lane_in_group + 1);
}
