// Causal grouped-query attention with RoPE. A row's result does not depend on the other rows in its batch, so batching
// and prefix reuse cannot change a transcript.
#pragma once

#include "kernels/vector.h"

namespace audiopy {
namespace {

constexpr int kHeadsPerPass = 6, kCacheVectors = kRegisters == 32 ? 4 : 2;

// out[h][v] = sum over k of a[h][k] * b[k][v], for float rows a and float16 vectors b. From get_address(v, k),
// kCacheBlock consecutive values of k are b_stride apart. It prefetches `prefetch_distance` elements after b.
template <int HeadCount, int VectorCount, class GetAddress>
INLINE void gemm_kv_cache(const float* a, int64_t a_stride, int depth, const GetAddress& get_address, int64_t b_stride,
                          float* out, int64_t out_stride, int64_t prefetch_distance) {
    Floats accumulators[HeadCount][VectorCount] = {};
    for (int start = 0; start < depth; start += kCacheBlock) {
        const uint16_t* b[VectorCount];
        UNROLLED_FOR (int v = 0; v < VectorCount; ++v) b[v] = get_address(v, start);
        const int run_length = min(kCacheBlock, depth - start);
        for (int k = 0; k < run_length; ++k) {
            Floats cached[VectorCount];
            UNROLLED_FOR (int v = 0; v < VectorCount; ++v) cached[v] = load_fp16(b[v] + k * b_stride);
            UNROLLED_FOR (int v = 0; v < VectorCount; ++v) __builtin_prefetch(b[v] + k * b_stride + prefetch_distance);
            UNROLLED_FOR (int h = 0; h < HeadCount; ++h) {
                const Floats factor = splat(a[h * a_stride + start + k]);
                UNROLLED_FOR (int v = 0; v < VectorCount; ++v)
                    accumulators[h][v] = fma(factor, cached[v], accumulators[h][v]);
            }
        }
    }
    UNROLLED_FOR (int h = 0; h < HeadCount; ++h) {
        UNROLLED_FOR (int v = 0; v < VectorCount; ++v) store(out + h * out_stride + v * kLanes, accumulators[h][v]);
    }
}

// Applies RoPE and `scale` to one head, pairing element i with i + head_dim / 2.
INLINE void apply_rope(const float* __restrict head, const float* __restrict rope_table, int head_dim, float scale,
                       float* __restrict out) {
    for (int i = 0, half = head_dim / 2; i < half; ++i) {
        const float cos = rope_table[i] * scale, sin = rope_table[half + i] * scale;
        out[i] = head[i] * cos - head[half + i] * sin;
        out[half + i] = head[i] * sin + head[half + i] * cos;
    }
}

INLINE void store_saturated_fp16(uint16_t* out, Floats a) {
    store_fp16(out, -max(-max(a, splat(-65504.0f)), splat(-65504.0f)));
}

INLINE int64_t get_block_offset(const Attention& layer, int kv_head, unsigned cell) {
    return cell / kCacheBlock * layer.block_stride + kv_head * 2 * kCacheBlock * layer.head_dim;
}

INLINE uint16_t* get_key_address(const Attention& layer, int kv_head, unsigned cell) {
    return layer.keys + get_block_offset(layer, kv_head, cell) + cell % kCacheBlock;
}

INLINE uint16_t* get_value_address(const Attention& layer, int kv_head, unsigned cell) {
    return layer.values + get_block_offset(layer, kv_head, cell) + cell % kCacheBlock * layer.head_dim;
}

void store_kv(const Attention& layer, const float* qkv, int kv_head, int cell, int position) {
    const int head_dim = layer.head_dim;
    uint16_t *key = get_key_address(layer, kv_head, cell), *value = get_value_address(layer, kv_head, cell);
    float rotated[kMaxHeadDim];
    apply_rope(qkv + (layer.head_count + kv_head) * head_dim, layer.rope_table + int64_t{position} * head_dim, head_dim,
               1.0f, rotated);
    for (int i = 0; i < head_dim; i += kLanes) {
        uint16_t fp16_values[kLanes];
        store_saturated_fp16(fp16_values, load<Floats>(rotated + i));
        for (int lane = 0; lane < kLanes; ++lane) key[(i + lane) * kCacheBlock] = fp16_values[lane];
    }
    const float* source = qkv + (layer.head_count + layer.kv_head_count + kv_head) * head_dim;
    for (int i = 0; i < head_dim; i += kLanes) store_saturated_fp16(value + i, load<Floats>(source + i));
}

// Replaces `length` scores with exp(score - max_score), and returns their sum.
INLINE float exponentiate_scores(float* scores, int length) {
    const int padded_length = round_up(length, kLanes);
    for (int i = length; i < padded_length; ++i) scores[i] = -__builtin_inff();
    Floats maxima = load<Floats>(scores), sum{};
    for (int i = kLanes; i < padded_length; i += kLanes) maxima = max(load<Floats>(scores + i), maxima);
    const float max_score = max_lanes(maxima);
    for (int i = 0; i < padded_length; i += kLanes) {
        // Clamp at -60, where a weight is negligible, to avoid slow subnormal arithmetic.
        const Floats weights = exp(max(load<Floats>(scores + i) - max_score, splat(-60.0f)));
        store(scores + i, weights);
        sum += weights;
    }
    return sum_lanes(sum);
}

struct AttentionWorkspace {
    float *queries, *scores;

    AttentionWorkspace(BumpAllocator& allocator, int head_dim, int length)
        : queries(allocator.allocate<float>(kHeadsPerPass * head_dim)),
          scores(allocator.allocate<float>(size_t{kHeadsPerPass} * round_up(length, kLanes))) {}
};

template <int HeadCount>
void attend_heads(const Attention& layer, const float* queries, int kv_head, int cell, int position,
                  const uint16_t* next_keys, const AttentionWorkspace& workspace, float* out) {
    const int head_dim = layer.head_dim, length = position + 1, first_cell = cell - position,
              padded_length = round_up(length, kLanes);
    const float scale = 1.0f / __builtin_sqrtf(static_cast<float>(head_dim));
    for (int h = 0; h < HeadCount; ++h)
        apply_rope(queries + h * head_dim, layer.rope_table + int64_t{position} * head_dim, head_dim, scale,
                   workspace.queries + h * head_dim);

    // During decoding the KV cache is read from DRAM. Prefetch the values while reading the keys, and `next_keys` while
    // reading the values.
    for (int offset = 0; offset < padded_length; offset += kCacheVectors * kLanes)
        dispatch_constant<kCacheVectors>((padded_length - offset) / kLanes, [&](auto vector_count) INLINE_LAMBDA {
            const auto get_keys = [&](int v, int i) INLINE_LAMBDA {
                return get_key_address(layer, kv_head, first_cell + offset + v * kLanes) + i * kCacheBlock;
            };
            gemm_kv_cache<HeadCount, vector_count()>(workspace.queries, head_dim, head_dim, get_keys, kCacheBlock,
                                                     workspace.scores + offset, padded_length,
                                                     layer.values - layer.keys);
        });

    float inverse_sums[HeadCount];
    for (int h = 0; h < HeadCount; ++h)
        inverse_sums[h] = 1.0f / exponentiate_scores(workspace.scores + int64_t{h} * padded_length, length);

    for (int offset = 0; offset < head_dim; offset += kCacheVectors * kLanes)
        dispatch_constant<kCacheVectors>((head_dim - offset) / kLanes, [&](auto vector_count) INLINE_LAMBDA {
            const auto get_values = [&](int v, int cell) INLINE_LAMBDA {
                return get_value_address(layer, kv_head, first_cell + cell) + offset + v * kLanes;
            };
            gemm_kv_cache<HeadCount, vector_count()>(workspace.scores, padded_length, length, get_values, head_dim,
                                                     out + offset, head_dim,
                                                     next_keys - get_value_address(layer, kv_head, first_cell));
        });
    for (int h = 0; h < HeadCount; ++h)
        for (int i = h * head_dim; i < (h + 1) * head_dim; i += kLanes)
            store(out + i, load<Floats>(out + i) * inverse_sums[h]);
}

void attention(const Attention& layer, const Activations& qkv, const int32_t* cells, const int32_t* positions,
               float* out, ThreadPool& pool) {
    // One task takes the heads that share a KV head, unless that would leave threads idle.
    const int heads_per_kv_head = layer.head_count / layer.kv_head_count;
    const int max_heads_per_task =
        min(kHeadsPerPass, divide_up(qkv.row_count * layer.head_count, pool.get_thread_count()));
    const int heads_per_task = divide_up(heads_per_kv_head, divide_up(heads_per_kv_head, max_heads_per_task)),
              tasks_per_kv_head = divide_up(heads_per_kv_head, heads_per_task);
    int max_length = positions[0] + 1;
    bool has_single_reader = tasks_per_kv_head == 1;  // if only one task reads each new key, that task also stores it
    for (int row = 1; row < qkv.row_count; ++row) {
        max_length = max(max_length, positions[row] + 1);
        has_single_reader = has_single_reader && cells[row] - positions[row] > cells[row - 1];
    }

    const int chunk_count = divide_up(qkv.row_count, kCacheBlock);
    pool.for_each_task(has_single_reader ? 0 : layer.kv_head_count * chunk_count, [&](int task, int) {
        for (int row = task % chunk_count * kCacheBlock, stop = min(qkv.row_count, row + kCacheBlock); row < stop;
             ++row)
            store_kv(layer, get_row(qkv, row), task / chunk_count, cells[row], positions[row]);
    });

    const auto get_workspace =
        allocate_workspaces<AttentionWorkspace>(pool, pool.get_thread_count(), layer.head_dim, max_length);
    pool.for_each_task(layer.kv_head_count * qkv.row_count * tasks_per_kv_head, [&](int task, int thread) {
        const int kv_head = task / tasks_per_kv_head / qkv.row_count, row = task / tasks_per_kv_head % qkv.row_count,
                  start_head = task % tasks_per_kv_head * heads_per_task;
        const int offset = (kv_head * heads_per_kv_head + start_head) * layer.head_dim;
        const int next_row = min(row + 1, qkv.row_count - 1);
        const uint16_t* next_keys = get_key_address(layer, kv_head, cells[next_row] - positions[next_row]);
        if (has_single_reader) store_kv(layer, get_row(qkv, row), kv_head, cells[row], positions[row]);
        dispatch_constant<kHeadsPerPass>(
            min(heads_per_task, heads_per_kv_head - start_head), [&](auto task_head_count) {
                attend_heads<task_head_count()>(layer, get_row(qkv, row) + offset, kv_head, cells[row], positions[row],
                                                next_keys, get_workspace(thread),
                                                out + int64_t{row} * layer.head_count * layer.head_dim + offset);
            });
    });
}

}  // namespace
}  // namespace audiopy
