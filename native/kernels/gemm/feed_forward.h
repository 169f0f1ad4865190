// A transformer's feed-forward layer on Int8Rows weights, one tile of tokens at a time. The hidden layer stays in cache
// with one token per lane, so it is never transposed.
#pragma once

#include "kernels/gemm/linear.h"

namespace audiopy {
namespace {

// GELU with an absolute error of 2e-4, far below that of the int8 quantization that follows.
INLINE Floats approximate_gelu(Floats x) {
    constexpr float kClampLimit = 3.9f;  // where the polynomial for the normal CDF reaches 0 and 1
    constexpr float kCoefficients[] = {-1.88863069e-06f, 5.37912283e-05f, -8.72101194e-04f,
                                       9.06812584e-03f,  -0.0652825461f,  0.398482151f};
    x = max(x, splat(-kClampLimit));
    const Floats clamped = x < kClampLimit ? x : splat(kClampLimit), squared = clamped * clamped;
    Floats polynomial = splat(2.84313408e-08f);
    UNROLLED_FOR (float coefficient : kCoefficients) polynomial = fma(polynomial, squared, splat(coefficient));
    return x * fma(polynomial, clamped, splat(0.5f));
}

struct FeedForwardWorkspace {
    LinearWorkspace linear;
    Floats* hidden;  // (intermediate_size, vector_count)

    FeedForwardWorkspace(BumpAllocator& allocator, int width, int intermediate_size)
        : linear(allocator, max(width, intermediate_size)),
          hidden(allocator.allocate<Floats>(intermediate_size * kTileVectors)) {}
};

// Replaces the input panel in `group` with the quantized panel of the hidden layer.
template <int VectorCount>
void compute_hidden_panel(const Matrix& up, int token_count, const QuantizedGroup& group, Floats* hidden) {
    Floats token_scales[VectorCount], absmaxes[VectorCount];
    for (int v = 0; v < VectorCount; ++v) {
        for (int lane = 0; lane < kLanes; ++lane)
            token_scales[v][lane] = group.params[min(v * kLanes + lane, token_count - 1)].scale;
        absmaxes[v] = splat(kMinAbsmax);
    }
    const float *const row_scales = up.row_scales, *const bias = up.bias;
    for (int row = 0; row < up.row_count; row += kLanes) {
        Ints accumulators[VectorCount][kLanes];
        gemm_panel_tile<Operands::Int8BySigned, VectorCount, 0>(up, row, group.data, accumulators);
        _Pragma("GCC unroll 2") for (int i = 0; i < kLanes; ++i) {
            UNROLLED_FOR (int v = 0; v < VectorCount; ++v) {
                const Floats y = approximate_gelu(
                    fma(to_floats(accumulators[v][i]), token_scales[v] * row_scales[row + i], splat(bias[row + i])));
                hidden[(row + i) * VectorCount + v] = y;
                absmaxes[v] = max(abs(y), absmaxes[v]);
            }
        }
    }
    quantize_panel<VectorCount>(hidden, up.row_count, absmaxes, group.data, offset_signed);
    for (int token = 0; token < token_count; ++token)
        group.params[token].scale = absmaxes[token / kLanes][token % kLanes] / 127.0f;
}

void feed_forward(const FeedForward& layer, const Activations& x, float* out, ThreadPool& pool) {
    const Linear up{{layer.up}, 1, layer.norm, Activation::None, nullptr, 1, 1},
        down{{layer.down}, 1, {}, Activation::None, nullptr, 1, 1};
    const TokenPartition partition(x.row_count, WeightType::Int8Rows);
    const auto get_workspace =
        allocate_workspaces<FeedForwardWorkspace>(pool, pool.get_thread_count(), x.width, layer.up.row_count);
    pool.for_each_task(partition.group_count, [&](int index, int thread) {
        const TokenGroup group = partition[index];
        const FeedForwardWorkspace workspace = get_workspace(thread);
        for (int part = 0; part < group.vector_count; ++part)
            quantize_part(up, x, group, part, workspace.linear.group, workspace.linear.staging);
        dispatch_constant<kTileVectors>(group.vector_count, [&](auto vector_count) {
            compute_hidden_panel<vector_count()>(layer.up, group.token_count, workspace.linear.group, workspace.hidden);
        });
        compute_group_outputs(down, 0, x.width, group, x, workspace.linear.group, x.data, out);
    });
}

}  // namespace
}  // namespace audiopy
