// A causal ConvNeXt block for narrow stages, computed on one tile of frames that stays in cache.
#pragma once

#include "kernels/convolution/depthwise_conv.h"
#include "kernels/gemm/linear.h"
#include "kernels/norm.h"

namespace audiopy {
namespace {

struct ConvNextWorkspace {
    float* convolved;  // (kBlockFrames, width)
    Floats* floats;    // (channels, kBlockVectors), one frame per lane
    Ints* panel;
    Floats *absmaxes, *scales;  // per vector; in memory, since the GEMMs need all registers

    ConvNextWorkspace(BumpAllocator& allocator, int width, int intermediate_size)
        : convolved(allocator.allocate<float>(kBlockFrames * width)),
          floats(allocator.allocate<Floats>(max(width, intermediate_size) * kBlockVectors)),
          panel(allocator.allocate<Ints>(max(width, intermediate_size) / 4 * kBlockVectors)),
          absmaxes(allocator.allocate<Floats>(kBlockVectors)),
          scales(allocator.allocate<Floats>(kBlockVectors)) {}
};

// Width is the block's width as a compile-time constant, with an intermediate size of 4 * Width, or 0 if both are
// dynamic.
template <int Width>
void compute_int8_block_tile(const ConvNextBlock& layer, const Activations& x, int start,
                             const ConvNextWorkspace workspace, float* out) {
    const int width = Width ? Width : x.width, intermediate_size = Width ? 4 * Width : layer.up.row_count,
              frame_count = min(kBlockFrames, x.row_count - start);
    convolve_depthwise_tile(layer.depthwise_conv, x, start, frame_count, workspace.convolved);
    std::memset(workspace.convolved + frame_count * width, 0, sizeof(float) * (kBlockFrames - frame_count) * width);

    Floats *const absmaxes = workspace.absmaxes, *const scales = workspace.scales;
    const float* const norm = layer.norm.weight;
    for (int v = 0; v < kBlockVectors; ++v) {
        Floats square_sums[2] = {}, absmax[2] = {splat(kMinAbsmax), splat(kMinAbsmax)};
        for (int channel = 0; channel < width; channel += kLanes) {
            Floats tile[kLanes];
            UNROLLED_FOR (int lane = 0; lane < kLanes; ++lane)
                tile[lane] = load<Floats>(workspace.convolved + (v * kLanes + lane) * width + channel);
            transpose(tile);
            UNROLLED_FOR (int i = 0; i < kLanes; ++i) {
                const Floats weighted = tile[i] * norm[channel + i];
                square_sums[i % 2] = fma(tile[i], tile[i], square_sums[i % 2]);
                absmax[i % 2] = max(abs(weighted), absmax[i % 2]);
                workspace.floats[(channel + i) * kBlockVectors + v] = weighted;
            }
        }
        absmaxes[v] = max(absmax[0], absmax[1]);
        scales[v] = absmaxes[v] * (layer.up.scale / 127.0f) *
                    compute_inverse_rms(square_sums[0] + square_sums[1], width, layer.norm.eps);
    }
    quantize_panel<kBlockVectors>(workspace.floats, width, absmaxes, workspace.panel, offset_signed);

    // The ReLU is applied after quantization to bytes, where it needs a quarter of the instructions.
    UNROLLED_FOR (int v = 0; v < kBlockVectors; ++v) absmaxes[v] = splat(kMinAbsmax);
    const float* const bias = layer.up.bias;
    // During the up projection, prefetch this tile's output and the next tile's input.
    const float* const next_input = x.data + int64_t{start + kBlockFrames} * width;
    const float* const output = out + int64_t{start} * width;
    gemm_panel<Operands::Int8BySigned, kBlockVectors, Width>(
        layer.up, 0, intermediate_size, workspace.panel, [&](int row, const auto& accumulators) INLINE_LAMBDA {
            UNROLLED_FOR (int v = 0; v < kBlockVectors; ++v) {
                const Floats scale = scales[v];
                Floats absmax = absmaxes[v];
                UNROLLED_FOR (int r = 0; r < kTileRows; ++r) {
                    const Floats y = fma(to_floats(accumulators[r][v]), scale, splat(bias[row + r]));
                    absmax = max(y, absmax);
                    workspace.floats[(row + r) * kBlockVectors + v] = y;
                }
                absmaxes[v] = absmax;
            }
            UNROLLED_FOR (int offset = 0; offset < kTileRows * kBlockFrames / 4; offset += 16) {
                __builtin_prefetch(next_input + row * (kBlockFrames / 4) + offset, 0, 2);
                __builtin_prefetch(output + row * (kBlockFrames / 4) + offset, 1, 2);
            }
        });
    quantize_panel<kBlockVectors>(workspace.floats, intermediate_size, absmaxes, workspace.panel,
                                  [](Ints bytes)
                                      INLINE_LAMBDA { return (Ints)((Bytes)bytes > 0 ? (Bytes)bytes : Bytes{}); });

    float hidden_scales[kBlockFrames];
    UNROLLED_FOR (int v = 0; v < kBlockVectors; ++v) store(hidden_scales + v * kLanes, absmaxes[v] / 127.0f);
    const Epilogue epilogue{layer.down.scale,
                            layer.down.bias,
                            layer.gain,
                            workspace.convolved,
                            out + int64_t{start} * width,
                            width,
                            Activation::None,
                            false};
    gemm_panel_by_token<Operands::Int8ByPositive, kBlockVectors, 4 * Width>(
        layer.down, 0, width, workspace.panel, frame_count, [](int) {},
        [&](int frame, int row, Ints accumulators)
            INLINE_LAMBDA { epilogue(frame, row, to_floats(accumulators), hidden_scales[frame]); });
}

struct GenericBlockWorkspace {
    float *convolved, *normed, *hidden;
    LinearWorkspace linear;

    GenericBlockWorkspace(BumpAllocator& allocator, int width, int intermediate_size)
        : convolved(allocator.allocate<float>(kTileTokens * width)),
          normed(allocator.allocate<float>(kTileTokens * width)),
          hidden(allocator.allocate<float>(kTileTokens * intermediate_size)),
          linear(allocator, max(width, intermediate_size)) {}
};

// A block with any weight type and activation: runs the separate kernels in sequence, on one tile at a time.
void compute_generic_block(const ConvNextBlock& layer, const Activations& x, float* out, ThreadPool& pool) {
    const int width = x.width, intermediate_size = layer.up.row_count;
    const Linear up{{layer.up}, 1, {}, layer.activation, nullptr, 1, 1},
        down{{layer.down}, 1, {}, Activation::None, layer.gain, 1, 1};
    const auto get_workspace =
        allocate_workspaces<GenericBlockWorkspace>(pool, pool.get_thread_count(), width, intermediate_size);
    pool.for_each_task(divide_up(x.row_count, kTileTokens), [&](int tile, int thread) {
        const GenericBlockWorkspace workspace = get_workspace(thread);
        const int start = tile * kTileTokens, frame_count = min(kTileTokens, x.row_count - start);
        const TokenGroup group{0, frame_count, divide_up(frame_count, kLanes)};
        convolve_depthwise_tile(layer.depthwise_conv, x, start, frame_count, workspace.convolved);
        for (int offset = 0; offset < frame_count * width; offset += width)
            normalize_row(layer.norm, workspace.convolved + offset, width, workspace.normed + offset);
        run_group(up, {workspace.normed, frame_count, width, nullptr, 0}, group, workspace.linear, nullptr,
                  workspace.hidden);
        run_group(down, {workspace.hidden, frame_count, intermediate_size, nullptr, 0}, group, workspace.linear,
                  workspace.convolved, out + int64_t{start} * width);
    });
}

void convnext_block(const ConvNextBlock& layer, const Activations& x, float* out, ThreadPool& pool) {
    const bool is_int8 = layer.up.weight_type == WeightType::Int8 && layer.down.weight_type == WeightType::Int8;
    if (!is_int8 || layer.activation != Activation::Relu) return compute_generic_block(layer, x, out, pool);
    const auto get_workspace =
        allocate_workspaces<ConvNextWorkspace>(pool, pool.get_thread_count(), x.width, layer.up.row_count);
    // The narrowest blocks spend much of their time outside the GEMMs, where compile-time sizes help.
    const int width = layer.up.row_count == 4 * x.width ? x.width : 0;
    const auto compute_tile = width == 32    ? compute_int8_block_tile<32>
                              : width == 64  ? compute_int8_block_tile<64>
                              : width == 128 ? compute_int8_block_tile<128>
                                             : compute_int8_block_tile<0>;
    pool.for_each_task(divide_up(x.row_count, kBlockFrames), [&](int tile, int thread) {
        compute_tile(layer, x, tile * kBlockFrames, get_workspace(thread), out);
    });
}

}  // namespace
}  // namespace audiopy
