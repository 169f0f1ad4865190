// Unmasked self-attention of a whole sequence, in integer arithmetic.
//
// Each lane holds one query, so the softmax needs no reduction across lanes, and its weights are already in the panel
// layout of the GEMM with the values. The weights are quantized to 0..127 relative to the maximum of each kKeyBlock
// keys, so that a few dominant keys do not quantize all others to zero.
#pragma once

#include "kernels/attention/cross_attention.h"

namespace audiopy {
namespace {

struct FullAttentionWorkspace {
    LinearWorkspace queries;
    Floats *scores, *block_maxima, *weight_sums, *weighted_values;  // kTileVectors per key, block, block and channel
    Ints* weights;

    FullAttentionWorkspace(BumpAllocator& allocator, int head_dim, int padded_length)
        : queries(allocator, head_dim),
          scores(allocator.allocate<Floats>(kKeyBlock * kTileVectors)),
          block_maxima(allocator.allocate<Floats>(padded_length / kKeyBlock * kTileVectors)),
          weight_sums(allocator.allocate<Floats>(padded_length / kKeyBlock * kTileVectors)),
          weighted_values(allocator.allocate<Floats>(head_dim * kTileVectors)),
          weights(allocator.allocate<Ints>(padded_length / 4 * kTileVectors)) {}
};

// 2^x for x up to 7, with a relative error of 0.2%, rounded to an integer.
INLINE Ints exp2_to_int(Floats x) {
    x = max(x, splat(-2.0f));
    const Floats shifted = x + 0x1.8p23f, fraction = x - (shifted - 0x1.8p23f);
    const Floats power = fma(fma(fraction, splat(0.238429f), splat(0.703448f)), fraction, splat(1.000443f));
    return round((Floats)((Words)power + ((Words)shifted << 23)));
}

// Computes the scores of the kKeyBlock keys from `start`, without the queries' scales, and each query's maximum.
template <int VectorCount>
__attribute__((noinline)) void score_block(const CrossAttentionHead& head, int start, const Ints* queries,
                                           Floats* scores, Floats* out_maxima) {
    const float *const scales = head.key_scales, *const biases = head.key_biases;
    UNROLLED_FOR (int v = 0; v < VectorCount; ++v) out_maxima[v] = splat(-__builtin_inff());
    gemm_panel<Operands::Int8BySigned, VectorCount>(head.get_key_matrix(WeightType::Int8Rows), start, start + kKeyBlock,
                                                    queries, [&](int key, const auto& accumulators) INLINE_LAMBDA {
                                                        UNROLLED_FOR (int v = 0; v < VectorCount; ++v) {
                                                            Floats block_max = out_maxima[v];
                                                            UNROLLED_FOR (int r = 0; r < kTileRows; ++r) {
                                                                const Floats score =
                                                                    fma(to_floats(accumulators[r][v]),
                                                                        splat(scales[key + r]), splat(biases[key + r]));
                                                                scores[(key - start + r) * VectorCount + v] = score;
                                                                block_max = max(score, block_max);
                                                            }
                                                            out_maxima[v] = block_max;
                                                        }
                                                    });
}

// Adds one block's weighted values to `weighted_values`, with each lane multiplied by its lane of `block_weights`.
template <int VectorCount>
__attribute__((noinline)) void accumulate_block_values(const CrossAttentionHead& head, int start, const Ints* weights,
                                                       const Floats* block_weights, Floats* weighted_values) {
    const int64_t stride = head.padded_length;
    const uint8_t* values = head.values + start;
    for (const Floats* end = weighted_values + head.head_dim * VectorCount; weighted_values < end;
         weighted_values += kTileRows * VectorCount) {
        Ints accumulators[kTileRows][VectorCount];
        UNROLLED_FOR (int r = 0; r < kTileRows; ++r) {
            UNROLLED_FOR (int v = 0; v < VectorCount; ++v) accumulators[r][v] = Ints{};
        }
        ROLLED_FOR (int quad = 0; quad < kKeyBlock / 4; ++quad)
            accumulate_tile<Operands::Int8ByPositive>(accumulators, values + 4 * quad, stride,
                                                      weights + quad * VectorCount);
        UNROLLED_FOR (int r = 0; r < kTileRows; ++r) {
            UNROLLED_FOR (int v = 0; v < VectorCount; ++v)
                weighted_values[r * VectorCount + v] =
                    fma(to_floats(accumulators[r][v]), block_weights[v], weighted_values[r * VectorCount + v]);
        }
        values += kTileRows * stride;
    }
}

template <int VectorCount>
void attend_group(const CrossAttentionHead& head, int query_count, const FullAttentionWorkspace& workspace, float* out,
                  int64_t stride) {
    constexpr float kLog2E = 1.44269504f, kLog2Of127 = 6.98868469f;
    const int block_count = head.padded_length / kKeyBlock;
    const float scale = kLog2E / __builtin_sqrtf(static_cast<float>(head.head_dim));
    Floats query_scales[VectorCount], max_scores[VectorCount], weight_sums[VectorCount];
    for (int v = 0; v < VectorCount; ++v) {
        for (int lane = 0; lane < kLanes; ++lane)
            query_scales[v][lane] =
                scale * workspace.queries.group.params[min(v * kLanes + lane, query_count - 1)].scale;
        max_scores[v] = splat(-__builtin_inff()), weight_sums[v] = Floats{};
    }

    for (int block = 0; block < block_count; ++block) {
        Floats* const block_maxima = workspace.block_maxima + block * VectorCount;
        score_block<VectorCount>(head, block * kKeyBlock, workspace.queries.group.data, workspace.scores, block_maxima);
        const Floats* const scores = workspace.scores;
        Ints* const weights = workspace.weights + block * kKeyBlock / 4 * VectorCount;
        for (int v = 0; v < VectorCount; ++v) {
            const Floats query_scale = query_scales[v], block_max = block_maxima[v];
            Ints weight_sum{};
            for (int quad = 0; quad < kKeyBlock / 4; ++quad) {
                const auto compute_weight = [&](int k) INLINE_LAMBDA {
                    return exp2_to_int(
                        fma(scores[(4 * quad + k) * VectorCount + v] - block_max, query_scale, splat(kLog2Of127)));
                };
                const Ints packed =
                    pack_bytes(compute_weight(0), compute_weight(1), compute_weight(2), compute_weight(3));
                weights[quad * VectorCount + v] = packed;
                weight_sum = dot(weight_sum, packed, splat(0x01010101));
            }
            workspace.weight_sums[block * VectorCount + v] = to_floats(weight_sum);
            max_scores[v] = max(block_maxima[v], max_scores[v]);
        }
    }

    std::memset(workspace.weighted_values, 0, head.head_dim * VectorCount * sizeof(Floats));
    for (int block = 0; block < block_count; ++block) {
        Floats block_weights[VectorCount];
        for (int v = 0; v < VectorCount; ++v) {
            const Floats max_difference =
                (workspace.block_maxima[block * VectorCount + v] - max_scores[v]) * query_scales[v];
            block_weights[v] = exp(max(max_difference * (1 / kLog2E), splat(-60.0f)));
            weight_sums[v] = fma(workspace.weight_sums[block * VectorCount + v], block_weights[v], weight_sums[v]);
        }
        accumulate_block_values<VectorCount>(head, block * kKeyBlock,
                                             workspace.weights + block * kKeyBlock / 4 * VectorCount, block_weights,
                                             workspace.weighted_values);
    }

    for (int v = 0; v < VectorCount; ++v) weight_sums[v] = 1.0f / weight_sums[v];
    for (int channel = 0; channel < head.head_dim; channel += kLanes) {
        Floats tile[VectorCount][kLanes];
        for (int v = 0; v < VectorCount; ++v)
            for (int i = 0; i < kLanes; ++i)
                tile[v][i] = workspace.weighted_values[(channel + i) * VectorCount + v] * weight_sums[v];
        const Floats scales = load<Floats>(head.value_scales + channel),
                     means = load<Floats>(head.value_means + channel);
        emit_by_token(tile, channel, query_count, [&](int row, int offset, Floats weighted_values) INLINE_LAMBDA {
            store(out + row * stride + offset, fma(weighted_values, scales, means));
        });
    }
}

void full_attention(const CrossAttentionCache& cache, const Activations& qkv, float* out, ThreadPool& pool) {
    const int head_dim = cache.head_dim, width = cache.head_count * head_dim;
    store_cross_kv(cache, 0, {qkv.data + width, qkv.row_count, qkv.width, nullptr, 0}, pool);
    if (!cache.is_quantized) return cross_attention(cache, qkv, nullptr, out, pool);

    const TokenPartition partition(qkv.row_count, WeightType::Int8Rows);
    const Linear quantization_layer{
        {{nullptr, WeightType::Int8, 0, head_dim, 1, {}, {}, {}}}, 1, {}, Activation::None, nullptr, 1, 1};
    const auto get_workspace =
        allocate_workspaces<FullAttentionWorkspace>(pool, pool.get_thread_count(), head_dim, cache.get_padded_length());
    pool.for_each_task(cache.head_count * partition.group_count, [&](int task, int thread) {
        const int head_index = task / partition.group_count;
        const TokenGroup group = partition[task % partition.group_count];
        const FullAttentionWorkspace workspace = get_workspace(thread);
        const Activations queries{qkv.data + head_index * head_dim, qkv.row_count, qkv.width, nullptr, 0};
        float* const group_out = out + int64_t{group.start} * width + head_index * head_dim;
        // The stride between these rows is too large for hardware prefetchers.
        for (int row = 0; row < group.token_count; ++row) {
            for (int i = 0; i < head_dim; i += 16) {
                __builtin_prefetch(get_row(queries, group.start + group.token_count + row) + i, 0, 2);
                __builtin_prefetch(group_out + int64_t{row} * width + i, 1, 2);
            }
        }
        for (int part = 0; part < group.vector_count; ++part)
            quantize_part(quantization_layer, queries, group, part, workspace.queries.group, workspace.queries.staging);
        dispatch_constant<kTileVectors>(group.vector_count, [&](auto vector_count) {
            attend_group<vector_count()>(CrossAttentionHead(cache, 0, head_index), group.token_count, workspace,
                                         group_out, width);
        });
    });
}

}  // namespace
}  // namespace audiopy
