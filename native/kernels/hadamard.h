// The orthonormal Walsh-Hadamard transform of each kHadamardSize consecutive values, in Sylvester's order.
#pragma once

#include "kernels/vector.h"

namespace audiopy {
namespace {

template <int Distance>
constexpr int get_partner_lane(bool, int lane) {
    return lane ^ Distance;
}

template <int Distance = kLanes / 2>
INLINE Floats apply_lane_butterflies(Floats a) {
    const Floats signs = (iota(0) & Distance) != 0 ? splat(-1.0f) : splat(1.0f);
    a = fma(a, signs, shuffle<get_partner_lane<Distance>, false>(a, a, kAllLanes));
    if constexpr (Distance > 1) return apply_lane_butterflies<Distance / 2>(a);
    return a;
}

// `out` may be `values`.
void transform_hadamard_row(const float* values, int width, float* out) {
    constexpr int kVectorCount = kHadamardSize / kLanes, kStageCount = __builtin_ctz(kVectorCount);
    const float scale = 1.0f / __builtin_sqrtf(kHadamardSize);
    for (int start = 0; start < width; start += kHadamardSize) {
        Floats block[kVectorCount];
        UNROLLED_FOR (int v = 0; v < kVectorCount; ++v)
            block[v] = apply_lane_butterflies(load<Floats>(values + start + v * kLanes) * scale);
        UNROLLED_FOR (int stage = 0; stage < kStageCount; ++stage) {
            UNROLLED_FOR (int v = 0; v < kVectorCount; ++v) {
                if (v >> stage & 1) continue;
                const Floats a = block[v], b = block[v | 1 << stage];
                block[v] = a + b, block[v | 1 << stage] = a - b;
            }
        }
        UNROLLED_FOR (int v = 0; v < kVectorCount; ++v) store(out + start + v * kLanes, block[v]);
    }
}

void hadamard_transform(const Activations& x, float* out, ThreadPool& pool) {
    for_each_row(x, pool, [&](int64_t row, const float* values) {
        transform_hadamard_row(values, x.width, out + row * x.width);
    });
}

}  // namespace
}  // namespace audiopy
