// The prologue (norm and float16 conversion) and epilogue (activation and gain) of a linear layer's GEMM.
#pragma once

#include "launch.cuh"

namespace audiopy {

constexpr float kScaledAbsmax = 1024;  // leaves headroom against float16 overflow and underflow

// Writes rows of `x` to `out` as float16. A row is normalized or, without a norm, scaled to kScaledAbsmax, and `scales`
// receives the factor that restores it. All threads of the block must call this. `threads_per_row` is a power of two.
__device__ inline void convert_rows_to_fp16(const CudaNorm& norm, const float* x, int width, int start_row,
                                            int row_count, int threads_per_row, half* out, float* scales) {
    const int row = start_row + threadIdx.x / threads_per_row, lane = threadIdx.x % threads_per_row;
    const int vector_count = row < row_count ? width / 4 : 0;
    const float4* source = reinterpret_cast<const float4*>(x + int64_t{row} * width);
    float sum = 0, sum_squares = 0, absmax = 0;
#pragma unroll 4
    for (int i = lane; i < vector_count; i += threads_per_row) {
        const float4 v = source[i];
        sum += v.x + v.y + v.z + v.w;
        sum_squares += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
        absmax = fmaxf(absmax, fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w))));
    }
    for (int offset = min(threads_per_row, WARP_SIZE) / 2; offset > 0; offset /= 2) {
        sum += __shfl_xor_sync(kFullWarpMask, sum, offset);
        sum_squares += __shfl_xor_sync(kFullWarpMask, sum_squares, offset);
        absmax = fmaxf(absmax, __shfl_xor_sync(kFullWarpMask, absmax, offset));
    }
    if (threads_per_row > WARP_SIZE) {
        __shared__ float3 partials[kBlockWarps];
        if (threadIdx.x % WARP_SIZE == 0) partials[threadIdx.x / WARP_SIZE] = {sum, sum_squares, absmax};
        __syncthreads();
        sum = sum_squares = 0;
        for (int warp = 0; warp < threads_per_row / WARP_SIZE; ++warp) {
            const float3 partial = partials[(threadIdx.x - lane) / WARP_SIZE + warp];
            sum += partial.x, sum_squares += partial.y, absmax = fmaxf(absmax, partial.z);
        }
    }

    const float mean = norm.bias ? sum / width : 0, scale = fmaxf(absmax, 1e-30f) / kScaledAbsmax;
    const float factor = norm.weight ? rsqrtf(fmaxf(sum_squares / width - mean * mean, 0) + norm.eps) : 1 / scale;
    if (lane == 0 && row < row_count) scales[row] = norm.weight ? 1 : scale;
#pragma unroll 4
    for (int i = lane; i < vector_count; i += threads_per_row) {
        const float4 v = source[i];
        const float4 w = norm.weight ? reinterpret_cast<const float4*>(norm.weight)[i] : make_float4(1, 1, 1, 1);
        const float4 b = norm.bias ? reinterpret_cast<const float4*>(norm.bias)[i] : make_float4(0, 0, 0, 0);
        const auto normalize_value = [&](float value, float weight, float bias) {
            return (value - mean) * factor * weight + bias;
        };
        const half2 low = __floats2half2_rn(normalize_value(v.x, w.x, b.x), normalize_value(v.y, w.y, b.y));
        const half2 high = __floats2half2_rn(normalize_value(v.z, w.z, b.z), normalize_value(v.w, w.w, b.w));
        reinterpret_cast<uint2*>(out + int64_t{row} * width)[i] = {reinterpret_cast<const uint32_t&>(low),
                                                                   reinterpret_cast<const uint32_t&>(high)};
    }
}

// gain * activation(value). For SwiGLU, `value` is the gate projection and `up_value` is the up projection.
__device__ inline float apply_activation(const CudaLinear& layer, float value, float up_value, int column) {
    switch (layer.activation) {
        case Activation::None:
            break;
        case Activation::Relu:
            value = fmaxf(value, 0);
            break;
        case Activation::Gelu:
            value *= 0.5f * (1 + erff(value * float(M_SQRT1_2)));
            break;
        case Activation::Silu:
            value /= 1 + expf(-value);
            break;
        case Activation::SwiGlu:
            value *= up_value / (1 + expf(-value));
            break;
    }
    return layer.gain ? value * layer.gain[column] : value;
}

}  // namespace audiopy
