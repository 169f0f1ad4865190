// Cross-attention: unmasked attention over the keys and values of a whole sequence, which are packed once.
//
// Each head holds two matrices, keys as (padded_length, head_dim) and values as (head_dim, padded_length), so both
// attention GEMMs use the kernels of linear layers. Each channel's mean is subtracted from both, which greatly reduces
// the quantization error. The softmax is invariant to the keys' mean, and the values' mean is added back.
#pragma once

#include "kernels/attention/causal_attention.h"
#include "kernels/gemm/linear.h"

namespace audiopy {
namespace {

struct CrossAttentionHead {
    uint8_t *keys, *values;
    float *key_scales, *key_biases;  // a bias is -inf for padding and 0 otherwise
    int32_t* key_offsets;
    float *value_scales, *value_means;
    int head_dim, padded_length;

    CrossAttentionHead(const CrossAttentionCache& cache, int slot, int head)
        : head_dim(cache.head_dim), padded_length(cache.get_padded_length()) {
        BumpAllocator allocator{cache.data + (int64_t{slot} * cache.head_count + head) * cache.get_head_bytes()};
        keys = allocator.allocate<uint8_t>(cache.get_matrix_bytes());
        values = allocator.allocate<uint8_t>(cache.get_matrix_bytes());
        key_scales = allocator.allocate<float>(padded_length);
        key_biases = allocator.allocate<float>(padded_length);
        key_offsets = allocator.allocate<int32_t>(padded_length);
        value_scales = allocator.allocate<float>(head_dim);
        value_means = allocator.allocate<float>(head_dim);
    }

    Matrix get_key_matrix(WeightType weight_type) const {
        return {keys, weight_type, padded_length, head_dim, 1, key_offsets, {}, {}};
    }
    Matrix get_value_matrix(WeightType weight_type) const {
        return {values, weight_type, head_dim, padded_length, 1, {}, {}, {}};
    }
};

// Computes each channel's mean over `row_count` rows, and its maximum absolute deviation from that mean.
void measure_channels(const float* x, int64_t stride, int row_count, int head_dim, float* means,
                      float* max_deviations) {
    Floats sums[kMaxHeadDim / kLanes], maxima[kMaxHeadDim / kLanes], negated_minima[kMaxHeadDim / kLanes];
    for (int v = 0; v < head_dim / kLanes; ++v)
        sums[v] = Floats{}, maxima[v] = negated_minima[v] = splat(-__builtin_inff());
    for (int row = 0; row < row_count; ++row, x += stride) {
        for (int v = 0; v < head_dim / kLanes; ++v) {
            __builtin_prefetch(x + 16 * stride + v * kLanes);
            const Floats value = load<Floats>(x + v * kLanes);
            sums[v] += value, maxima[v] = max(value, maxima[v]), negated_minima[v] = max(-value, negated_minima[v]);
        }
    }
    for (int v = 0; v < head_dim / kLanes; ++v) {
        const Floats mean = sums[v] / static_cast<float>(row_count);
        store(means + v * kLanes, mean);
        store(max_deviations + v * kLanes, max(max(maxima[v] - mean, negated_minima[v] + mean), splat(kMinAbsmax)));
    }
}

void pack_keys(const CrossAttentionCache& cache, const CrossAttentionHead& head, const float* keys, int64_t stride) {
    const int head_dim = head.head_dim;
    float means[kMaxHeadDim], unused[kMaxHeadDim];
    measure_channels(keys, stride, cache.length, head_dim, means, unused);
    for (int key = 0; key < head.padded_length; ++key) {
        const float* source = keys + min(key, cache.length - 1) * stride;
        const auto load_centered = [&](int i)
                                       INLINE_LAMBDA { return load<Floats>(source + i) - load<Floats>(means + i); };
        QuantizationParams params{1.0f, 0};
        if (cache.is_quantized)
            params = quantize_values(head_dim, load_centered, reinterpret_cast<int8_t*>(head.keys) + key * head_dim);
        else
            for (int i = 0; i < head_dim; i += kLanes)
                store_saturated_fp16(reinterpret_cast<uint16_t*>(head.keys) + key * head_dim + i, load_centered(i));
        head.key_scales[key] = params.scale;
        head.key_offsets[key] = -128 * params.sum;
        head.key_biases[key] = key < cache.length ? 0.0f : -__builtin_inff();
    }
}

void pack_values(const CrossAttentionCache& cache, const CrossAttentionHead& head, const float* values,
                 int64_t stride) {
    measure_channels(values, stride, cache.length, head.head_dim, head.value_means, head.value_scales);
    for (int i = 0; i < head.head_dim; ++i)
        head.value_scales[i] = cache.is_quantized ? head.value_scales[i] / 127.0f : 1.0f;
    for (int start = 0; start < head.padded_length; start += kLanes) {
        for (int channel = 0; channel < head.head_dim; channel += kLanes) {
            const Floats mean = load<Floats>(head.value_means + channel),
                         factor = 1.0f / load<Floats>(head.value_scales + channel);
            Floats tile[kLanes];
            UNROLLED_FOR (int i = 0; i < kLanes; ++i)
                tile[i] = start + i < cache.length
                              ? (load<Floats>(values + (start + i) * stride + channel) - mean) * factor
                              : Floats{};
            transpose(tile);
            UNROLLED_FOR (int i = 0; i < kLanes; ++i) {
                const int offset = (channel + i) * head.padded_length + start;
                if (cache.is_quantized)
                    store_bytes(reinterpret_cast<int8_t*>(head.values) + offset, round(tile[i]));
                else
                    store_saturated_fp16(reinterpret_cast<uint16_t*>(head.values) + offset, tile[i]);
            }
        }
    }
}

void store_cross_kv(const CrossAttentionCache& cache, int slot, const Activations& kv, ThreadPool& pool) {
    pool.for_each_task(2 * cache.head_count, [&](int task, int) {
        const auto pack_head = task < cache.head_count ? pack_keys : pack_values;
        pack_head(cache, CrossAttentionHead(cache, slot, task % cache.head_count), kv.data + task * cache.head_dim,
                  kv.width);
    });
}

// Cross-attention for a few queries uses float arithmetic, because it is bound by reading the cache.

struct CrossAttentionWorkspace {
    float *queries, *scores;

    CrossAttentionWorkspace(BumpAllocator& allocator, int head_dim, int padded_length)
        : queries(allocator.allocate<float>(kFloatTokensPerPass * head_dim)),
          scores(allocator.allocate<float>(size_t{kFloatTokensPerPass} * padded_length)) {}
};

template <WeightType Type>
void score_queries(const CrossAttentionHead& head, const float* queries, int64_t stride, int query_count,
                   const CrossAttentionWorkspace& workspace) {
    const float scale = 1.0f / __builtin_sqrtf(static_cast<float>(head.head_dim));
    for (int row = 0; row < query_count; ++row)
        for (int i = 0; i < head.head_dim; i += kLanes)
            store(workspace.queries + row * head.head_dim + i, load<Floats>(queries + row * stride + i) * scale);
    gemm_float<Type>(
        head.get_key_matrix(Type), 0, head.padded_length, workspace.queries, query_count, [](int) {},
        [&](int row, int key, Floats sums) INLINE_LAMBDA {
            store(workspace.scores + row * head.padded_length + key, sums * load<Floats>(head.key_scales + key));
        });
}

template <WeightType Type>
void compute_weighted_values(const CrossAttentionHead& head, int length, int query_count, float* scores, float* out,
                             int64_t stride) {
    float inverse_sums[kFloatTokensPerPass];
    for (int row = 0; row < query_count; ++row)
        inverse_sums[row] = 1.0f / exponentiate_scores(scores + row * head.padded_length, length);
    gemm_float<Type>(
        head.get_value_matrix(Type), 0, head.head_dim, scores, query_count, [](int) {},
        [&](int row, int channel, Floats sums) INLINE_LAMBDA {
            store(out + row * stride + channel, fma(sums * inverse_sums[row], load<Floats>(head.value_scales + channel),
                                                    load<Floats>(head.value_means + channel)));
        });
}

// Scores each run of rows that share a slot against `head_count` heads from `start_head`, and calls consume(head,
// head_index, row, query_count, scores).
template <class Consumer>
void for_each_run(const CrossAttentionCache& cache, const Activations& queries, const int32_t* slots, int start_head,
                  int head_count, ThreadPool& pool, const Consumer& consume) {
    const auto get_workspace = allocate_workspaces<CrossAttentionWorkspace>(pool, pool.get_thread_count(),
                                                                            cache.head_dim, cache.get_padded_length());
    const auto is_run_start = [&](int row) {
        return row % kFloatTokensPerPass == 0 || (slots && slots[row] != slots[row - 1]);
    };
    pool.for_each_task(head_count * queries.row_count, [&](int task, int thread) {
        const int head_index = start_head + task / queries.row_count, row = task % queries.row_count;
        if (!is_run_start(row)) return;
        int query_count = 1;
        while (row + query_count < queries.row_count && !is_run_start(row + query_count)) ++query_count;
        const CrossAttentionHead head(cache, slots ? slots[row] : 0, head_index);
        const auto compute_scores =
            cache.is_quantized ? score_queries<WeightType::Int8Rows> : score_queries<WeightType::F16>;
        compute_scores(head, get_row(queries, row) + head_index * head.head_dim, queries.width, query_count,
                       get_workspace(thread));
        consume(head, head_index, row, query_count, get_workspace(thread).scores);
    });
}

void cross_attention(const CrossAttentionCache& cache, const Activations& queries, const int32_t* slots, float* out,
                     ThreadPool& pool) {
    const int64_t width = cache.head_count * cache.head_dim;
    const auto compute_output =
        cache.is_quantized ? compute_weighted_values<WeightType::Int8Rows> : compute_weighted_values<WeightType::F16>;
    for_each_run(cache, queries, slots, 0, cache.head_count, pool,
                 [&](const CrossAttentionHead& head, int head_index, int row, int query_count, float* scores) {
                     compute_output(head, cache.length, query_count, scores,
                                    out + row * width + head_index * head.head_dim, width);
                 });
}

void cross_attention_scores(const CrossAttentionCache& cache, int head_index, const Activations& queries,
                            const int32_t* slots, float* out, ThreadPool& pool) {
    for_each_run(cache, queries, slots, head_index, 1, pool,
                 [&](const CrossAttentionHead& head, int, int row, int query_count, const float* scores) {
                     for (int i = 0; i < query_count; ++i)
                         std::memcpy(out + int64_t{row + i} * cache.length, scores + i * head.padded_length,
                                     cache.length * sizeof(float));
                 });
}

}  // namespace
}  // namespace audiopy
