// The stem of a causal ConvNeXt: a float convolution of a one-channel signal.
#pragma once

#include "kernels/vector.h"

namespace audiopy {
namespace {

void filterbank(const Filterbank& bank, const Activations& x, float* out, ThreadPool& pool) {
    constexpr int kFramesPerTask = 512;
    pool.for_each_task(divide_up(x.row_count, kFramesPerTask), [&](int task, int) {
        const float *const weights = bank.weights, *const bias = bank.bias;
        const int kernel_size = bank.kernel_size, channel_count = bank.channel_count;
        const Activations signal = x;
        // Several frames per pass hide the latency of each accumulator's dependency chain.
        constexpr int kFramesPerPass = 8;
        const int stop = min(signal.row_count, (task + 1) * kFramesPerTask);
        for (int frame = task * kFramesPerTask; frame < stop; frame += kFramesPerPass) {
            const int window_start = frame + 1 - kernel_size, frame_count = min(kFramesPerPass, stop - frame);
            for (int channel = 0; channel < channel_count; channel += kLanes) {
                Floats y[kFramesPerPass];
                UNROLLED_FOR (Floats& accumulator : y) accumulator = load<Floats>(bias + channel);
                const auto add_taps = [&](const auto& get_sample) INLINE_LAMBDA {
                    for (int tap = 0; tap < kernel_size; ++tap) {
                        const Floats weight = load<Floats>(weights + tap * channel_count + channel);
                        UNROLLED_FOR (int f = 0; f < kFramesPerPass; ++f)
                            y[f] = fma(splat(get_sample(window_start + tap + f)), weight, y[f]);
                    }
                };
                if (window_start >= 0 && frame_count == kFramesPerPass)
                    add_taps([&](int index) INLINE_LAMBDA { return signal.data[index]; });
                else
                    add_taps([&](int index)
                                 INLINE_LAMBDA { return *get_row(signal, min(index, signal.row_count - 1)); });
                UNROLLED_FOR (int f = 0; f < kFramesPerPass; ++f) {
                    if (f < frame_count) store(out + int64_t{frame + f} * channel_count + channel, y[f]);
                }
            }
        }
    });
}

}  // namespace
}  // namespace audiopy
