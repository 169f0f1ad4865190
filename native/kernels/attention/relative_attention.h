// Self-attention with Transformer-XL's relative positions, in float.
//
// Its three products share one GEMM tile, which broadcasts a few queries against a packed block of keys, position
// embeddings or values. Position scores are computed by offset, and each query reads them at its own shift.
#pragma once

#include "kernels/vector.h"

namespace audiopy {
namespace {

constexpr int kPackedVectors = 2, kPackedWidth = kPackedVectors * kLanes;
constexpr int kQueryTile = kRegisters == 32 ? 12 : 6, kQueriesPerTask = 24;
static_assert(kQueriesPerTask % kQueryTile == 0);

struct RelativeAttentionSizes {
    int head_dim, length;

    int count_offsets() const { return 2 * length - 1; }
    int get_score_stride() const { return round_up(count_offsets(), kPackedWidth) + kPackedWidth; }
    int get_output_stride() const { return round_up(head_dim, kPackedWidth); }
};

// Each matrix consists of blocks of shape (depth, kPackedWidth).
struct PackedHead {
    float *keys, *positions, *values;

    PackedHead(BumpAllocator& allocator, RelativeAttentionSizes sizes)
        : keys(allocator.allocate<float>(size_t(round_up(sizes.length, kPackedWidth)) * sizes.head_dim)),
          positions(allocator.allocate<float>(size_t(round_up(sizes.count_offsets(), kPackedWidth)) * sizes.head_dim)),
          values(allocator.allocate<float>(size_t(sizes.get_output_stride()) * sizes.length)) {}
};

// Each matrix has kQueryTile rows.
struct QueryTile {
    float *queries, *scores, *position_scores, *outputs;

    QueryTile(BumpAllocator& allocator, RelativeAttentionSizes sizes)
        : queries(allocator.allocate<float>(kQueryTile * sizes.head_dim)),
          scores(allocator.allocate<float>(kQueryTile * sizes.get_score_stride())),
          position_scores(allocator.allocate<float>(kQueryTile * sizes.get_score_stride())),
          outputs(allocator.allocate<float>(kQueryTile * sizes.get_output_stride())) {}
};

// Instance i holds the packed matrices of head i and the tile of thread i.
struct RelativeAttentionWorkspace {
    PackedHead head;
    QueryTile tile;

    RelativeAttentionWorkspace(BumpAllocator& allocator, RelativeAttentionSizes sizes)
        : head(allocator, sizes), tile(allocator, sizes) {}
};

// Packs the transpose of a (row_count, depth) matrix. The last row fills the final block.
void pack_transposed(const float* rows, int64_t stride, int row_count, int depth, float* out) {
    for (int start = 0; start < round_up(row_count, kPackedWidth); start += kLanes) {
        float* const block = out + int64_t{start / kPackedWidth} * kPackedWidth * depth + start % kPackedWidth;
        for (int column = 0; column < depth; column += kLanes) {
            Floats tile[kLanes];
            UNROLLED_FOR (int lane = 0; lane < kLanes; ++lane) {
                const float* const source = rows + min(start + lane, row_count - 1) * stride + column;
                __builtin_prefetch(source + kLanes * stride);
                tile[lane] = load<Floats>(source);
            }
            transpose(tile);
            UNROLLED_FOR (int i = 0; i < kLanes; ++i) store(block + (column + i) * kPackedWidth, tile[i]);
        }
    }
}

// Packs a (depth, column_count) matrix. Zeros fill the final block.
void pack_columns(const float* rows, int64_t stride, int depth, int column_count, float* out) {
    for (int row = 0; row < depth; ++row) {
        for (int column = 0; column < round_up(column_count, kPackedWidth); column += kLanes)
            store(out + (int64_t{column / kPackedWidth} * depth + row) * kPackedWidth + column % kPackedWidth,
                  column < column_count ? load<Floats>(rows + row * stride + column) : Floats{});
    }
}

// Multiplies the (kQueryTile, depth) matrix `rows` by the blocks of `packed` that cover the columns [start, stop).
__attribute__((noinline)) void gemm_packed(const float* rows, int64_t stride, int depth, const float* packed, int start,
                                           int stop, float* out, int64_t out_stride) {
    for (int column = start - start % kPackedWidth; column < stop; column += kPackedWidth) {
        const float* block = packed + int64_t{column} * depth;
        Floats accumulators[kQueryTile][kPackedVectors];
        UNROLLED_FOR (int r = 0; r < kQueryTile; ++r) {
            UNROLLED_FOR (int v = 0; v < kPackedVectors; ++v) accumulators[r][v] = Floats{};
        }
        const float* input = rows;
        do {
            Floats columns[kPackedVectors];
            UNROLLED_FOR (int v = 0; v < kPackedVectors; ++v) columns[v] = load<Floats>(block + v * kLanes);
            UNROLLED_FOR (int r = 0; r < kQueryTile; ++r) {
                const Floats value = splat(input[r * stride]);
                UNROLLED_FOR (int v = 0; v < kPackedVectors; ++v)
                    accumulators[r][v] = fma(value, columns[v], accumulators[r][v]);
            }
            block += kPackedWidth;
        } while (++input < rows + depth);
        UNROLLED_FOR (int r = 0; r < kQueryTile; ++r) {
            UNROLLED_FOR (int v = 0; v < kPackedVectors; ++v)
                store(out + r * out_stride + column + v * kLanes, accumulators[r][v]);
        }
    }
}

// Replaces `scores` with the unnormalized softmax of scores + position_scores, and returns its sum.
INLINE float exponentiate_scores(float* scores, const float* position_scores, int length) {
    const Floats masked = splat(-__builtin_inff());
    Floats maxima = masked, sums{};
    for (int key = 0; key < length; key += kLanes) {
        const Floats sum = load<Floats>(scores + key) + load<Floats>(position_scores + key);
        const Floats score = iota(key) < length ? sum : masked;
        store(scores + key, score);
        maxima = max(score, maxima);
    }
    const float max_score = max_lanes(maxima);
    for (int key = 0; key < length; key += kLanes) {
        // Clamping the exponent avoids subnormal products, which are slow. e^-40 vanishes in a sum of at least 1.
        const Floats weights = exp(max(load<Floats>(scores + key) - max_score, splat(-40.0f)));
        store(scores + key, weights);
        sums += weights;
    }
    return sum_lanes(sums);
}

// Computes one head's outputs for the queries from `start`. `queries` and `out` point to the head's first column.
void attend_query_tile(const RelativeAttention& layer, int head_index, RelativeAttentionSizes sizes,
                       const PackedHead& head, const QueryTile& tile, const float* queries, int start, float* out) {
    const int head_dim = sizes.head_dim, length = sizes.length, query_count = min(kQueryTile, length - start);
    const int64_t width = layer.head_count * head_dim, stride = sizes.get_score_stride();
    const float scale = 1.0f / __builtin_sqrtf(static_cast<float>(head_dim));
    const auto get_query = [&](int r) { return start + min(r, query_count - 1); };
    const auto load_queries = [&](const float* bias) {
        for (int r = 0; r < kQueryTile; ++r) {
            const float* const query = queries + get_query(r) * 3 * width;
            for (int i = 0; i < head_dim; i += kLanes)
                store(tile.queries + r * head_dim + i,
                      (load<Floats>(query + i) + load<Floats>(bias + head_index * head_dim + i)) * scale);
        }
    };
    // Query i and key j meet at position row get_shift(i) + j.
    const auto get_shift = [&](int r) { return length - 1 - get_query(r); };

    load_queries(layer.content_bias);
    gemm_packed(tile.queries, head_dim, head_dim, head.keys, 0, length, tile.scores, stride);
    load_queries(layer.position_bias);
    gemm_packed(tile.queries, head_dim, head_dim, head.positions, get_shift(kQueryTile - 1), get_shift(0) + length,
                tile.position_scores, stride);
    float sums[kQueryTile];
    for (int r = 0; r < kQueryTile; ++r)
        sums[r] =
            exponentiate_scores(tile.scores + r * stride, tile.position_scores + r * stride + get_shift(r), length);
    gemm_packed(tile.scores, stride, length, head.values, 0, head_dim, tile.outputs, sizes.get_output_stride());
    for (int r = 0; r < query_count; ++r) {
        for (int i = 0; i < head_dim; i += kLanes)
            store(out + (start + r) * width + i,
                  load<Floats>(tile.outputs + r * sizes.get_output_stride() + i) * (1.0f / sums[r]));
    }
}

void relative_attention(const RelativeAttention& layer, const Activations& qkv, const Activations& positions,
                        float* out, ThreadPool& pool) {
    const RelativeAttentionSizes sizes{layer.head_dim, qkv.row_count};
    const int head_dim = layer.head_dim, width = layer.head_count * head_dim;
    const auto get_workspace =
        allocate_workspaces<RelativeAttentionWorkspace>(pool, max(layer.head_count, pool.get_thread_count()), sizes);
    const float* const position_rows = get_row(positions, (positions.row_count - sizes.count_offsets()) / 2);
    pool.for_each_task(layer.head_count * 3, [&](int task, int) {
        const PackedHead head = get_workspace(task / 3).head;
        const int column = task / 3 * head_dim;
        if (task % 3 == 0)
            pack_transposed(position_rows + column, width, sizes.count_offsets(), head_dim, head.positions);
        if (task % 3 == 1) pack_transposed(qkv.data + width + column, qkv.width, sizes.length, head_dim, head.keys);
        if (task % 3 == 2) pack_columns(qkv.data + 2 * width + column, qkv.width, sizes.length, head_dim, head.values);
    });
    const int tasks_per_head = divide_up(sizes.length, kQueriesPerTask);
    pool.for_each_task(layer.head_count * tasks_per_head, [&](int task, int thread) {
        const int head_index = task / tasks_per_head, start = task % tasks_per_head * kQueriesPerTask;
        const PackedHead head = get_workspace(head_index).head;
        const QueryTile tile = get_workspace(thread).tile;
        for (int query = start; query < min(start + kQueriesPerTask, sizes.length); query += kQueryTile)
            attend_query_tile(layer, head_index, sizes, head, tile, qkv.data + head_index * head_dim, query,
                              out + head_index * head_dim);
    });
}

}  // namespace
}  // namespace audiopy
