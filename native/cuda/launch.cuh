// Launch functions of the CUDA kernels, and shared constants and utilities.
#pragma once

#include "common.cuh"  // ggml's
#include "ops.h"

namespace audiopy {

constexpr int kBlockThreads = 256;
constexpr int kBlockWarps = kBlockThreads / WARP_SIZE;
constexpr unsigned kFullWarpMask = 0xffffffff;

void launch_op(const CudaLinear& layer, ggml_backend_cuda_context& context, ggml_tensor* out);
void launch_op(const CudaDepthwiseConv& conv, ggml_backend_cuda_context& context, ggml_tensor* out);
void launch_op(const CudaAttention& attention, ggml_backend_cuda_context& context, ggml_tensor* out);

template <class T = float>
T* get_data(const ggml_tensor* tensor) {
    return tensor ? static_cast<T*>(tensor->data) : nullptr;
}

constexpr int ceil_div(int64_t count, int divisor) { return static_cast<int>((count + divisor - 1) / divisor); }

template <class Kernel, class... Arguments>
void launch_kernel(Kernel kernel, dim3 grid, int thread_count, size_t shared_bytes, cudaStream_t stream,
                   Arguments... arguments) {
    ggml_cuda_kernel_launch(kernel, {grid, dim3(thread_count), shared_bytes, stream}, arguments...);
}

// With programmatic dependent launch (Hopper and later), a kernel may start while the previous kernel runs. Every
// kernel must call this before it reads or writes activations.
__device__ inline void wait_for_inputs() {
    ggml_cuda_pdl_sync();
    ggml_cuda_pdl_lc();
}

}  // namespace audiopy
