// The first half of a ConvNeXt block as one fused kernel: RMS norm, causal depthwise convolution and residual.
#include "launch.cuh"

namespace audiopy {
namespace {

constexpr int kStateRows = kDepthwiseKernelSize - 1;
constexpr int kMinTileRows = 8;  // at least kStateRows, so that only block 0 reads the convolution state
constexpr int kMaxTileRows = 128;
constexpr int kTileValues = 4096;

__global__ void apply_depthwise_conv(CudaDepthwiseConv conv, const float* x, float* out, int row_count, int width,
                                     int rows_per_tile) {
    __shared__ float inverse_rms[kStateRows + kMaxTileRows];
    wait_for_inputs();
    const int start_row = blockIdx.x * rows_per_tile, tile_row_count = min(rows_per_tile, row_count - start_row);
    const int vector_count = width / 4;
    const auto get_row = [&](int row) {
        return reinterpret_cast<const float4*>(row < 0 ? conv.history + (kStateRows + row) * width
                                                       : x + int64_t{row} * width);
    };

    const int threads_per_row = vector_count <= 16 ? 4 : WARP_SIZE;
    for (int start = 0; start < kStateRows + tile_row_count; start += kBlockThreads / threads_per_row) {
        const int index = start + threadIdx.x / threads_per_row;
        const int load_count = index < kStateRows + tile_row_count ? vector_count : 0;
        const float4* row = get_row(start_row - kStateRows + index);
        float sum_squares = 0;
#pragma unroll 8
        for (int i = threadIdx.x % threads_per_row; i < load_count; i += threads_per_row)
            sum_squares += row[i].x * row[i].x + row[i].y * row[i].y + row[i].z * row[i].z + row[i].w * row[i].w;
        for (int offset = threads_per_row / 2; offset > 0; offset /= 2)
            sum_squares += __shfl_xor_sync(kFullWarpMask, sum_squares, offset);
        if (load_count && threadIdx.x % threads_per_row == 0)
            inverse_rms[index] = rsqrtf(sum_squares / width + conv.eps);
    }
    __syncthreads();

    for (int index = threadIdx.x; index < tile_row_count * vector_count; index += kBlockThreads) {
        const int offset = index / vector_count, row = start_row + offset, i = index % vector_count;
        const float4 residual = get_row(row)[i], bias = reinterpret_cast<const float4*>(conv.bias)[i];
        float4 sum = {residual.x + bias.x, residual.y + bias.y, residual.z + bias.z, residual.w + bias.w};
#pragma unroll
        for (int kernel_index = 0; kernel_index < kDepthwiseKernelSize; ++kernel_index) {
            const float4 v = get_row(row - kStateRows + kernel_index)[i];
            const float4 w = reinterpret_cast<const float4*>(conv.weights)[kernel_index * vector_count + i];
            const float factor = inverse_rms[offset + kernel_index];
            sum.x += v.x * factor * w.x, sum.y += v.y * factor * w.y;
            sum.z += v.z * factor * w.z, sum.w += v.w * factor * w.w;
        }
        reinterpret_cast<float4*>(out)[int64_t{row} * vector_count + i] = sum;
    }

    if (blockIdx.x > 0) return;
    __syncthreads();
    for (int i = threadIdx.x; i < vector_count; i += kBlockThreads) {
        float4 new_state[kStateRows];
#pragma unroll
        for (int row = 0; row < kStateRows; ++row) new_state[row] = get_row(row_count - kStateRows + row)[i];
#pragma unroll
        for (int row = 0; row < kStateRows; ++row)
            reinterpret_cast<float4*>(conv.history)[row * vector_count + i] = new_state[row];
    }
}

}  // namespace

void launch_op(const CudaDepthwiseConv& conv, ggml_backend_cuda_context& context, ggml_tensor* out) {
    const int width = static_cast<int>(out->ne[0]), row_count = static_cast<int>(out->ne[1]);
    const int rows_per_tile = std::clamp(kTileValues / width, kMinTileRows, kMaxTileRows);
    launch_kernel(apply_depthwise_conv, ceil_div(row_count, rows_per_tile), kBlockThreads, 0, context.stream(), conv,
                  get_data<const float>(out->src[0]), get_data(out), row_count, width, rows_per_tile);
}

}  // namespace audiopy
