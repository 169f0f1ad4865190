// Host implementations of the parts of ggml's common.cuh and of cuBLAS that native/cuda uses.
#pragma once

#include <ggml-backend.h>

#include <vector>

#include "intrinsics.h"

#define AMPERE_MMA_AVAILABLE
#define CUBLAS_CHECK(call) call

using cudaStream_t = int;

namespace audiopy {
namespace {
thread_local uint4 shared_input[(48 << 10) / sizeof(uint4)];  // the dynamic shared memory
}
}  // namespace audiopy

struct ggml_backend_cuda_context {
    int device = 0;
    int pool() { return 0; }
    int stream() { return 0; }
    int cublas_handle() { return 0; }
};

struct DeviceInfo {
    struct {
        int cc = 900, nsm = 4;  // with 4 multiprocessors, small test matrices cover every split_count
    } devices[1];
};

inline DeviceInfo ggml_cuda_info() { return {}; }
inline bool ampere_mma_available(int) { return true; }
inline void ggml_cuda_pdl_sync() {}
inline void ggml_cuda_pdl_lc() {}

// Filled with NaN, so that an uninitialized read fails the test.
template <class T>
class ggml_cuda_pool_alloc {
public:
    explicit ggml_cuda_pool_alloc(int, size_t count = 0) : values_(count, T(NAN)) {}
    T* alloc(size_t count) { return values_.assign(count, T(NAN)), get(); }
    T* get() { return values_.data(); }

private:
    std::vector<T> values_;
};

struct LaunchParameters {
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t stream;
};

template <class Kernel, class... Arguments>
void ggml_cuda_kernel_launch(Kernel kernel, const LaunchParameters& parameters, Arguments... arguments) {
    GGML_ASSERT(parameters.shared_bytes <= sizeof(audiopy::shared_input));
    run_grid(parameters.grid, parameters.block.x, [&] { kernel(arguments...); });
}

template <int kLaneCount>
float warp_reduce_sum(float value) {
    for (int mask = 1; mask < kLaneCount; mask *= 2) value += __shfl_xor_sync(0, value, mask);
    return value;
}

inline float warp_reduce_max(float value) {
    for (int mask = 1; mask < WARP_SIZE; mask *= 2) value = std::max(value, __shfl_xor_sync(0, value, mask));
    return value;
}

enum { CUBLAS_OP_N, CUBLAS_OP_T, CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT };

inline void cublasSetStream(int, cudaStream_t) {}

// Column-major, for the one combination of flags that the kernels use.
[[gnu::no_sanitize("undefined")]] inline void cublasGemmEx(int, int a_op, int b_op, int m, int n, int k,
                                                           const float* alpha, const void* a, int a_type, int a_stride,
                                                           const void* b, int b_type, int b_stride, const float* beta,
                                                           float* c, int c_type, int c_stride, int, int) {
    GGML_ASSERT(a_op == CUBLAS_OP_T && b_op == CUBLAS_OP_N && *alpha == 1 && *beta == 0);
    GGML_ASSERT(a_type == CUDA_R_16F && b_type == CUDA_R_16F && c_type == CUDA_R_32F);
    const auto convert_to_float = [](const void* data, size_t count) {
        return std::vector<float>(static_cast<const half*>(data), static_cast<const half*>(data) + count);
    };
    const auto a_values = convert_to_float(a, size_t(m) * a_stride),
               b_values = convert_to_float(b, size_t(n) * b_stride);
    constexpr int kTileRows = 8;
    GGML_ASSERT(m % kTileRows == 0 && k % 8 == 0);
    for (size_t row = 0; row < size_t(m); row += kTileRows)
        for (size_t column = 0; column < size_t(n); ++column) {
            using Vector = float __attribute__((vector_size(32), aligned(4)));
            Vector accumulators[kTileRows] = {};
            for (int i = 0; i < k; i += 8)
#pragma GCC unroll 8
                for (int j = 0; j < kTileRows; ++j)
                    accumulators[j] += reinterpret_cast<const Vector&>(a_values[(row + j) * a_stride + i]) *
                                       reinterpret_cast<const Vector&>(b_values[column * b_stride + i]);
            for (int j = 0; j < kTileRows; ++j) {
                const Vector& sum = accumulators[j];
                c[column * c_stride + row + j] = sum[0] + sum[1] + sum[2] + sum[3] + sum[4] + sum[5] + sum[6] + sum[7];
            }
        }
}
