// Gated activations: the gated linear unit and the LSTM cell.
#pragma once

#include "kernels/vector.h"

namespace audiopy {
namespace {

INLINE Floats sigmoid(Floats x) { return 1.0f / (1.0f + exp(max(-x, splat(-40.0f)))); }
INLINE Floats tanh(Floats x) { return fma(sigmoid(x + x), splat(2.0f), splat(-1.0f)); }

void glu(const Activations& x, float* out, ThreadPool& pool) {
    const int width = x.width / 2;
    for_each_row(x, pool, [=](int64_t row, const float* values) {
        for (int i = 0; i < width; i += kLanes)
            store(out + row * width + i, load<Floats>(values + i) * sigmoid(load<Floats>(values + width + i)));
    });
}

void lstm_cell(const Activations& gates, const float* cells, float* out, ThreadPool& pool) {
    const int width = gates.width / 4;
    float* const new_cells = out + int64_t{gates.row_count} * width;
    for_each_row(gates, pool, [=](int64_t row, const float* values) {
        for (int i = 0; i < width; i += kLanes) {
            const auto load_gate = [&](int index) INLINE_LAMBDA { return load<Floats>(values + index * width + i); };
            const Floats cell = fma(sigmoid(load_gate(1)), load<Floats>(cells + row * width + i),
                                    sigmoid(load_gate(0)) * tanh(load_gate(2)));
            store(new_cells + row * width + i, cell);
            store(out + row * width + i, sigmoid(load_gate(3)) * tanh(cell));
        }
    });
}

}  // namespace
}  // namespace audiopy
