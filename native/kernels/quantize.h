// Quantizes activations to int8 with one scale per token, so that no result depends on other tokens.
#pragma once

#include "kernels/hadamard.h"
#include "kernels/norm.h"

namespace audiopy {
namespace {

constexpr float kMinAbsmax = 1e-30f;  // keeps 127 / absmax finite for a row of zeros

struct QuantizationParams {
    float scale;  // real value = scale * quantized value
    int32_t sum;  // of the quantized values, plus the token's Winograd term if it has one (see gemm/winograd.h)
};

// Quantizes the vectors load_vector(i) so that the larger of their absmax and `min_absmax` becomes `max_quantized`. The
// first pass also calls observe(i, chain) for each vector, with `chain` alternating between 0 and 1.
template <class Loader, class Observe>
INLINE QuantizationParams quantize_values(int width, const Loader& load_vector, int8_t* out, float max_quantized,
                                          const Observe& observe, float min_absmax = kMinAbsmax) {
    // Two dependency chains hide the instructions' latency.
    Floats absmaxes[2] = {splat(min_absmax), splat(min_absmax)};
    const auto update_absmax = [&](int i, int chain) INLINE_LAMBDA {
        absmaxes[chain] = max(abs(load_vector(i)), absmaxes[chain]);
        observe(i, chain);
    };
    int i = 0;
    for (; i + 2 * kLanes <= width; i += 2 * kLanes) update_absmax(i, 0), update_absmax(i + kLanes, 1);
    if (i < width) update_absmax(i, 0);

    const float absmax = max_lanes(max(absmaxes[0], absmaxes[1]));
    const Floats inverse_scale = splat(max_quantized / absmax);
    Ints sum{};
    for (i = 0; i < width; i += kLanes) {
        const Ints quantized = round(load_vector(i) * inverse_scale);
        store_bytes(out + i, quantized);
        sum = (Ints)((Words)sum + (Words)quantized);
    }
    return {absmax / max_quantized, static_cast<int32_t>(sum_lanes((Words)sum))};
}

template <class Loader>
INLINE QuantizationParams quantize_values(int width, const Loader& load_vector, int8_t* out,
                                          float max_quantized = 127) {
    return quantize_values(width, load_vector, out, max_quantized, [](int, int) {});
}

QuantizationParams quantize_token(const float* x, int width, const Norm& norm, int8_t* out) {
    const auto load_input = [=](int i) INLINE_LAMBDA { return load<Floats>(x + i); };
    if (!norm.weight) return quantize_values(width, load_input, out);
    if (norm.bias) return quantize_values(width, make_layer_norm_loader(norm, x, width), out);

    // The RMS norm's divisor is constant across the token, so it is folded into the scale.
    Floats square_sums[2] = {};
    QuantizationParams params = quantize_values(
        width, [=, weight = norm.weight](int i) INLINE_LAMBDA { return load_input(i) * load<Floats>(weight + i); }, out,
        127,
        [&](int i, int chain)
            INLINE_LAMBDA { square_sums[chain] = fma(load_input(i), load_input(i), square_sums[chain]); });
    params.scale *= compute_inverse_rms(splat(sum_lanes(square_sums[0] + square_sums[1])), width, norm.eps)[0];
    return params;
}

// Quantizes `kernel_size` rows of x from row `start` with one scale, in the layout (kernel_size / 4, width, 4).
QuantizationParams quantize_im2col_row(const Activations& x, int start, int kernel_size, int8_t* out) {
    Floats absmaxes[4];
    UNROLLED_FOR (Floats& absmax : absmaxes) absmax = splat(kMinAbsmax);
    const auto for_each_four_taps = [&](const auto& function) INLINE_LAMBDA {
        for (int tap = 0; tap < kernel_size; tap += 4) {
            const float* rows[4];
            UNROLLED_FOR (int k = 0; k < 4; ++k) rows[k] = get_row(x, start + tap + k);
            for (int i = 0; i < x.width; i += kLanes) {
                Floats tap_vectors[4];
                UNROLLED_FOR (int k = 0; k < 4; ++k) tap_vectors[k] = load<Floats>(rows[k] + i);
                function(tap_vectors);
            }
        }
    };
    for_each_four_taps([&](const Floats* tap_vectors) INLINE_LAMBDA {
        UNROLLED_FOR (int k = 0; k < 4; ++k) absmaxes[k] = max(abs(tap_vectors[k]), absmaxes[k]);
    });
    const float absmax = max_lanes(max(max(absmaxes[0], absmaxes[1]), max(absmaxes[2], absmaxes[3])));
    const Floats inverse_scale = splat(127.0f / absmax);
    for_each_four_taps([&](const Floats* tap_vectors) INLINE_LAMBDA {
        store(out, pack_bytes(round(tap_vectors[0] * inverse_scale), round(tap_vectors[1] * inverse_scale),
                              round(tap_vectors[2] * inverse_scale), round(tap_vectors[3] * inverse_scale)));
        out += kVectorBytes;
    });
    return {absmax / 127.0f, 0};
}

// Quantizes (channel_count, VectorCount) vectors with one token per lane into a panel, so that each token's absmax
// becomes 127. `transform` is applied to each vector of bytes.
template <int VectorCount, class Transform>
INLINE void quantize_panel(const Floats* floats, int channel_count, const Floats* absmaxes, Ints* out,
                           const Transform& transform) {
    Floats inverse_scales[VectorCount];
    UNROLLED_FOR (int v = 0; v < VectorCount; ++v) inverse_scales[v] = 127.0f / absmaxes[v];
    for (Ints* end = out + channel_count / 4 * VectorCount; out < end; out += VectorCount, floats += 4 * VectorCount) {
        UNROLLED_FOR (int v = 0; v < VectorCount; ++v) {
            const auto quantize_channel = [&](int k) INLINE_LAMBDA {
                return round(floats[k * VectorCount + v] * inverse_scales[v]);
            };
            out[v] = transform(
                pack_bytes(quantize_channel(0), quantize_channel(1), quantize_channel(2), quantize_channel(3)));
        }
    }
}

// Converts int8 activations to the representation that dot_signed expects.
INLINE Ints offset_signed(Ints bytes) { return kOffsetsSignedInput ? (Ints)((Words)bytes ^ 0x80808080u) : bytes; }

}  // namespace
}  // namespace audiopy
