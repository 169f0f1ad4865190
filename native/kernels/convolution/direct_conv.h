// Two-dimensional convolutions in which each output channel reads one input channel, in float and with channels last.
#pragma once

#include "kernels/gemm/epilogue.h"

namespace audiopy {
namespace {

constexpr int kDirectConvVectors = 4;  // enough accumulators to hide the latency of each one's dependency chain

// Computes one output row. `rows` has the input row under each of the kernel's rows, or null for zeros.
template <bool HasOneInputChannel>
void convolve_row(const DirectConv& layer, const float* const* rows, int input_width, float* out) {
    const int channel_count = layer.channel_count, pixel_stride = HasOneInputChannel ? 1 : channel_count;
    const int kernel_width = layer.columns.kernel_size;
    const Activation activation = layer.activation;
    const float* const bias = layer.bias;
    for (int x = 0; x < layer.columns.get_output_size(input_width); ++x, out += channel_count) {
        const float *inputs[kMaxDirectConvTaps], *weights[kMaxDirectConvTaps];
        int tap_count = 0;
        const int left = x * layer.columns.stride - layer.columns.padding;
        for (int ky = 0; ky < layer.rows.kernel_size; ++ky) {
            for (int kx = max(0, -left); rows[ky] && kx < min(kernel_width, input_width - left); ++kx) {
                inputs[tap_count] = rows[ky] + int64_t{left + kx} * pixel_stride;
                weights[tap_count++] = layer.weights + (ky * kernel_width + kx) * channel_count;
            }
        }
        const auto convolve_channels = [&](int channel, auto vector_count) INLINE_LAMBDA {
            constexpr int kVectorCount = decltype(vector_count)::value;
            Floats y[kVectorCount];
            UNROLLED_FOR (int v = 0; v < kVectorCount; ++v) y[v] = load<Floats>(bias + channel + v * kLanes);
            for (int tap = 0; tap < tap_count; ++tap) {
                UNROLLED_FOR (int v = 0; v < kVectorCount; ++v) {
                    const int offset = channel + v * kLanes;
                    y[v] = fma(HasOneInputChannel ? splat(*inputs[tap]) : load<Floats>(inputs[tap] + offset),
                               load<Floats>(weights[tap] + offset), y[v]);
                }
            }
            UNROLLED_FOR (int v = 0; v < kVectorCount; ++v)
                store(out + channel + v * kLanes, apply_activation(y[v], activation));
        };
        int channel = 0;
        for (; channel + kDirectConvVectors * kLanes <= channel_count; channel += kDirectConvVectors * kLanes)
            convolve_channels(channel, std::integral_constant<int, kDirectConvVectors>{});
        for (; channel < channel_count; channel += kLanes) convolve_channels(channel, std::integral_constant<int, 1>{});
    }
}

// Computes row `y` of the convolution of `image`, whose rows come from get_input_row(index) in ascending order.
template <class GetRow>
INLINE void convolve_image_row(const DirectConv& layer, const Image& image, const GetRow& get_input_row, int y,
                               float* out) {
    const float* rows[kMaxDirectConvTaps];
    for (int ky = 0; ky < layer.rows.kernel_size; ++ky) {
        const int index = y * layer.rows.stride - layer.rows.padding + ky;
        rows[ky] = index >= 0 && index < image.height ? get_input_row(index) : nullptr;
    }
    (image.channel_count == 1 ? convolve_row<true> : convolve_row<false>)(layer, rows, image.width, out);
}

INLINE Image get_output_image(const DirectConv& layer, const Image& image) {
    return {nullptr, layer.rows.get_output_size(image.height), layer.columns.get_output_size(image.width),
            layer.channel_count};
}

INLINE int64_t get_row_size(const Image& image) { return int64_t{image.width} * image.channel_count; }

struct StemWorkspace {
    float* rows;  // a ring buffer of the stem's latest output rows

    StemWorkspace(BumpAllocator& allocator, int64_t value_count) : rows(allocator.allocate<float>(value_count)) {}
};

void direct_conv(const DirectConv* stem, const DirectConv& layer, const Image& x, int output_height, float* out,
                 ThreadPool& pool) {
    const Image input = stem ? get_output_image(*stem, x) : x;
    const int64_t input_row_size = get_row_size(input), output_row_size = get_row_size(get_output_image(layer, input));
    const int ring_size = layer.rows.kernel_size;
    const auto get_workspace =
        allocate_workspaces<StemWorkspace>(pool, pool.get_thread_count(), stem ? ring_size * input_row_size : 0);
    const auto get_x_row = [&](int index) { return x.data + index * get_row_size(x); };
    const int rows_per_task = max(4, output_height / (8 * pool.get_thread_count()));
    pool.for_each_task(divide_up(output_height, rows_per_task), [&](int task, int thread) {
        int stem_row_stop = 0;
        const auto get_input_row = [&, ring = get_workspace(thread).rows](int index) -> const float* {
            if (!stem) return get_x_row(index);
            float* const row = ring + index % ring_size * input_row_size;
            if (index >= stem_row_stop) convolve_image_row(*stem, x, get_x_row, index, row), stem_row_stop = index + 1;
            return row;
        };
        for (int y = task * rows_per_task; y < min(output_height, (task + 1) * rows_per_task); ++y)
            convolve_image_row(layer, input, get_input_row, y, out + y * output_row_size);
    });
}

}  // namespace
}  // namespace audiopy
