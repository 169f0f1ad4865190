// The causal depthwise convolution of a ConvNeXt block, with its RMS norm and residual.
#pragma once

#include "kernels/gemm/packing.h"

namespace audiopy {
namespace {

// A ConvNeXt block's tile is smaller than a linear layer's, since the block also keeps its hidden layer in cache.
constexpr int kBlockVectors = 2, kBlockFrames = kBlockVectors * kLanes;

// Computes `frame_count` frames, at most kTileTokens, from frame `start` of x into `out`.
void convolve_depthwise_tile(const DepthwiseConv& depthwise_conv, const Activations& x, int start, int frame_count,
                             float* out) {
    constexpr int kHistoryFrames = kDepthwiseKernelSize - 1,
                  kMaxInputFrames = round_up(kTileTokens + kHistoryFrames, kLanes);
    const int width = x.width, input_frame_count = frame_count + kHistoryFrames;
    const float* inputs[kMaxInputFrames];
    float inverse_norms[kMaxInputFrames];
    for (int vector_start = 0; vector_start < input_frame_count; vector_start += kLanes) {
        Floats square_sums[kLanes] = {};
        for (int lane = 0; lane < kLanes; ++lane)
            inputs[vector_start + lane] =
                get_row(x, start - kHistoryFrames + min(vector_start + lane, input_frame_count - 1));
        for (int channel = 0; channel < width; channel += kLanes) {
            UNROLLED_FOR (int lane = 0; lane < kLanes; ++lane) {
                const Floats value = load<Floats>(inputs[vector_start + lane] + channel);
                square_sums[lane] = fma(value, value, square_sums[lane]);
            }
        }
        store(inverse_norms + vector_start,
              compute_inverse_rms(sum_each_vector(square_sums), width, depthwise_conv.eps));
    }
    for (int channel = 0; channel < width; channel += kLanes) {
        Floats weights[kDepthwiseKernelSize], window[kDepthwiseKernelSize];
        const Floats bias = load<Floats>(depthwise_conv.bias + channel);
        UNROLLED_FOR (int tap = 0; tap < kDepthwiseKernelSize; ++tap)
            weights[tap] = load<Floats>(depthwise_conv.weights + tap * width + channel);
        UNROLLED_FOR (int tap = 0; tap < kHistoryFrames; ++tap)
            window[tap] = load<Floats>(inputs[tap] + channel) * inverse_norms[tap];
        const float* source = x.data + int64_t{start} * width + channel;
        _Pragma("GCC unroll 7") for (int frame = 0; frame < frame_count; ++frame) {
            const Floats value = load<Floats>(source + frame * width);
            window[kHistoryFrames] = value * inverse_norms[frame + kHistoryFrames];
            Floats y = value + bias;
            UNROLLED_FOR (int tap = 0; tap < kDepthwiseKernelSize; ++tap) y = fma(window[tap], weights[tap], y);
            store(out + frame * width + channel, y);
            UNROLLED_FOR (int tap = 0; tap < kHistoryFrames; ++tap) window[tap] = window[tap + 1];
        }
    }
}

void depthwise_conv(const DepthwiseConv& layer, const Activations& x, float* out, ThreadPool& pool) {
    const int frames_per_task = min(kBlockFrames, max(8, divide_up(x.row_count, 2 * pool.get_thread_count())));
    pool.for_each_task(divide_up(x.row_count, frames_per_task), [&](int task, int) {
        const int start = task * frames_per_task;
        convolve_depthwise_tile(layer, x, start, min(frames_per_task, x.row_count - start),
                                out + int64_t{start} * x.width);
    });
}

}  // namespace
}  // namespace audiopy
