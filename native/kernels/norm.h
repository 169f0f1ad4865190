// RMS norm and layer norm.
#pragma once

#include "kernels/vector.h"

namespace audiopy {
namespace {

// Returns a function from an offset in the row `x` to the vector at that offset after the layer norm.
INLINE auto make_layer_norm_loader(const Norm& norm, const float* x, int width) {
    Floats sum{}, square_sums{};
    for (int i = 0; i < width; i += kLanes) sum += load<Floats>(x + i);
    const Floats mean = splat(sum_lanes(sum) / static_cast<float>(width));
    for (int i = 0; i < width; i += kLanes)
        square_sums = fma(load<Floats>(x + i) - mean, load<Floats>(x + i) - mean, square_sums);
    const Floats inverse_norm = compute_inverse_rms(splat(sum_lanes(square_sums)), width, norm.eps);
    return [=, weight = norm.weight, bias = norm.bias](int i) INLINE_LAMBDA {
        return fma((load<Floats>(x + i) - mean) * inverse_norm, load<Floats>(weight + i), load<Floats>(bias + i));
    };
}

INLINE void normalize_row(const Norm& norm, const float* x, int width, float* out) {
    if (norm.bias) {
        const auto load_normalized = make_layer_norm_loader(norm, x, width);
        for (int i = 0; i < width; i += kLanes) store(out + i, load_normalized(i));
        return;
    }
    Floats square_sums{};
    for (int i = 0; i < width; i += kLanes) square_sums = fma(load<Floats>(x + i), load<Floats>(x + i), square_sums);
    const float inverse_norm = 1.0f / __builtin_sqrtf(sum_lanes(square_sums) / static_cast<float>(width) + norm.eps);
    for (int i = 0; i < width; i += kLanes)
        store(out + i, load<Floats>(x + i) * inverse_norm * load<Floats>(norm.weight + i));
}

void normalize(const Norm& norm, const Activations& x, float* out, ThreadPool& pool) {
    for_each_row(x, pool,
                 [&](int64_t row, const float* values) { normalize_row(norm, values, x.width, out + row * x.width); });
}

}  // namespace
}  // namespace audiopy
