// The argmax of a float16 LM head's logits, at about an eighth of the memory traffic of computing them all.
//
// The quantized LM head's coarse plane gives every row an estimate and an error margin. A row is a candidate if their
// sum reaches the best exact logit so far. Candidates get a closer estimate from the fine plane, and only those that
// still reach the best logit are read in float16. The candidate set therefore grows when the estimates are poor.
#pragma once

#include "kernels/gemm/gemm_float.h"
#include "kernels/gemm/register_blocking.h"
#include "kernels/lm_head/quantized_lm_head.h"

namespace audiopy {
namespace {

constexpr float kMaxQuantizedInput = 125;  // adding a code must not overflow: see gemm/winograd.h
constexpr int kSearchRowsPerTask = 2048;
constexpr int kCandidatePrefetchDistance = 16;  // in candidates

// A token after rotation and quantization. Estimates and margins are for a token of unit norm.
struct QuantizedQuery {
    const float* values;  // before rotation
    const int8_t* quantized;
    float unit_scale;       // converts a dot product with `quantized` to one with a unit vector
    float norm;             // the token's L2 norm
    float center_logit;     // the LM head's center adds this to every logit
    float zero_point_term;  // kZeroPoint adds this to a plane's accumulators
    int32_t winograd_term;  // in the coarse accumulators of a Winograd token, else 0
    uint16_t* coarse;       // each row's dot product with the coarse levels, as float16
};

struct ArgMax {
    float logit;
    int row;

    // A NaN logit replaces the maximum, which ends the search. Ties go to the lower row.
    void update(ArgMax other) {
        if (!(other.logit <= logit) || (other.logit == logit && other.row < row)) *this = other;
    }
};

// The highest coarse estimate in each lane.
struct LaneMaxima {
    Floats estimates;
    Ints rows;

    INLINE void update(Floats other_estimates, Ints other_rows) {
        const Ints is_greater = other_estimates > estimates;
        estimates = is_greater ? other_estimates : estimates, rows = is_greater ? other_rows : rows;
    }
};

// One thread's results for each token, and its temporary buffers.
struct ThreadWorkspace {
    LaneMaxima* lane_maxima;
    ArgMax* best;
    int32_t *candidate_tokens, *candidate_rows;  // parallel arrays
    float* rotated;
    uint16_t* fp16_row;
    bool* has_read_error;

    ThreadWorkspace(BumpAllocator& allocator, int token_count, int column_count)
        : lane_maxima(allocator.allocate<LaneMaxima>(token_count)),
          best(allocator.allocate<ArgMax>(token_count)),
          candidate_tokens(allocator.allocate<int32_t>(size_t(token_count) * kSearchRowsPerTask)),
          candidate_rows(allocator.allocate<int32_t>(size_t(token_count) * kSearchRowsPerTask)),
          rotated(allocator.allocate<float>(2 * size_t(column_count))),
          fp16_row(allocator.allocate<uint16_t>(column_count)),
          has_read_error(allocator.allocate<bool>(1)) {}
};

struct SearchWorkspace {
    QuantizedQuery* queries;
    int8_t *quantized, *packed;
    uint16_t* coarse;
    ThreadWorkspace* thread_workspaces;

    SearchWorkspace(BumpAllocator& allocator, int token_count, int row_count, int column_count, int thread_count)
        : queries(allocator.allocate<QuantizedQuery>(token_count)),
          quantized(allocator.allocate<int8_t>(size_t(token_count) * column_count)),
          packed(allocator.allocate<int8_t>(size_t(token_count) * column_count)),
          coarse(allocator.allocate<uint16_t>(size_t(token_count) * row_count + 3)),  // load_fp16_scalar reads 4 values
          thread_workspaces(allocator.allocate<ThreadWorkspace>(thread_count)) {
        for (int thread = 0; thread < thread_count; ++thread) {
            const ThreadWorkspace thread_workspace(allocator, token_count, column_count);
            if (thread_workspaces) thread_workspaces[thread] = thread_workspace;
        }
    }
};

struct ArgMaxSearch {
    const QuantizedLmHead& lm_head;
    const FileRows& fp16_rows;
    const Activations& x;
    const SearchWorkspace workspace;

    void quantize_query(int token, const ThreadWorkspace& local) const {
        const int column_count = lm_head.column_count;
        const float* values = get_row(x, token);
        int8_t* quantized = workspace.quantized + int64_t{token} * column_count;
        std::memcpy(local.rotated, values, column_count * sizeof(float));
        apply_hadamard_rotation(local.rotated, column_count);
        const QuantizationParams params = quantize_values(
            column_count, [&](int i) INLINE_LAMBDA { return load<Floats>(local.rotated + i); }, quantized,
            kMaxQuantizedInput);
        int64_t square_sum = 0;
        for (int i = 0; i < column_count; ++i) square_sum += quantized[i] * quantized[i];
        const float quantized_norm = __builtin_sqrtf(static_cast<float>(square_sum));

        const RegisterBlocking blocking(x.row_count);
        int8_t* copy = static_cast<int8_t*>(std::memcpy(local.rotated, quantized, column_count));
        const int32_t winograd_term = lm_head.winograd_offsets && blocking.uses_winograd(token)
                                          ? apply_winograd_transform(copy, column_count)
                                          : 0;
        blocking.pack_token(copy, token, column_count, workspace.packed);
        workspace.queries[token] = {values,
                                    quantized,
                                    1 / quantized_norm,
                                    quantized_norm * params.scale,
                                    dot_floats(lm_head.center, values, column_count),
                                    kZeroPoint * static_cast<float>(params.sum),
                                    winograd_term,
                                    workspace.coarse + int64_t{token} * lm_head.row_count};
    }

    void compute_coarse_estimates(int start, int stop, const ThreadWorkspace& local) const {
        const Matrix codes{lm_head.coarse.codes,
                           WeightType::Ternary,
                           lm_head.row_count,
                           lm_head.column_count,
                           1,
                           lm_head.winograd_offsets,
                           {},
                           {}};
        const float* const scales = lm_head.coarse.scales;
        const auto prefetch = [&](int row, int tile_count) INLINE_LAMBDA {
            for (int index = row; index < row + tile_count * kLanes; index += 32) {
                __builtin_prefetch(scales + index), __builtin_prefetch(scales + index + 16);
                for (int token = 0; token < x.row_count; ++token)
                    __builtin_prefetch(workspace.queries[token].coarse + index, 1);
            }
        };
        gemm_ternary_passes(codes, start, stop, workspace.packed, x.row_count, prefetch,
                            [&](int token, int row, int tile_count, const Ints* accumulators) INLINE_LAMBDA {
                                const QuantizedQuery query = workspace.queries[token];
                                LaneMaxima lane_maxima = local.lane_maxima[token];
                                for (int tile = 0; tile < tile_count; ++tile, row += kLanes) {
                                    const Floats dot_product =
                                        (to_floats(accumulators[tile] - query.winograd_term) - query.zero_point_term) *
                                        query.unit_scale;
                                    store_fp16(query.coarse + row, dot_product);
                                    lane_maxima.update(dot_product * load<Floats>(scales + row), iota(row));
                                }
                                local.lane_maxima[token] = lane_maxima;
                            });
    }

    // Calls sink(token, row, estimate) for each of `candidate_count` candidates, with its estimate from both planes.
    template <class Sink>
    INLINE void compute_fine_estimates(const ThreadWorkspace& local, int candidate_count, const Sink& sink) const {
        const int64_t stride = lm_head.column_count / 4;
        const auto prefetch = [&](int index) INLINE_LAMBDA {
            if (index >= candidate_count) return;
            const int row = local.candidate_rows[index];
            for (int offset = 0; offset < stride; offset += 64)
                __builtin_prefetch(lm_head.fine.codes + row * stride + offset);
            __builtin_prefetch(lm_head.fine.scales + row), __builtin_prefetch(lm_head.fine.margins + row);
        };
        for (int index = 0; index < kCandidatePrefetchDistance; ++index) prefetch(index);
        Ints partial_sums[kLanes] = {};
        for (int start = 0; start < candidate_count; start += kLanes) {
            const int lane_count = min(kLanes, candidate_count - start);
            for (int lane = 0; lane < lane_count; ++lane) {
                prefetch(start + lane + kCandidatePrefetchDistance);
                const int token = local.candidate_tokens[start + lane], row = local.candidate_rows[start + lane];
                Ints row_sum[1][4];
                Prefetcher null_prefetcher{};
                gemv_ternary_rows<1>(lm_head.fine.codes + row * stride, stride, workspace.queries[token].quantized,
                                     row_sum, 0, null_prefetcher);
                partial_sums[lane] = row_sum[0][0];
            }
            const Floats dot_products = to_floats(sum_each_vector(partial_sums));
            for (int lane = 0; lane < lane_count; ++lane) {
                const int token = local.candidate_tokens[start + lane], row = local.candidate_rows[start + lane];
                const QuantizedQuery& query = workspace.queries[token];
                const float high = load_fp16_scalar(reinterpret_cast<const uint8_t*>(query.coarse + row));
                const float low = (dot_products[lane] - query.zero_point_term) * query.unit_scale;
                sink(token, row, (4 * high + low) * lm_head.fine.scales[row]);
            }
        }
    }

    ArgMax score_exact(const QuantizedQuery& query, int row, const ThreadWorkspace& local) const {
        if (!fp16_rows.read_row(row, local.fp16_row)) *local.has_read_error = true;
        return {dot_fp16(local.fp16_row, query.values, lm_head.column_count), row};
    }

    // Scores the row with the highest estimate. It goes first, because a high logit prunes the most candidates.
    ArgMax score_top_candidate(int token, const LaneMaxima& lane_maxima, const ThreadWorkspace& local) const {
        ArgMax top_candidate{-__builtin_inff(), 0};
        store(local.candidate_tokens, splat(token)), store(local.candidate_rows, lane_maxima.rows);
        compute_fine_estimates(local, kLanes, [&](int, int row, float estimate) INLINE_LAMBDA {
            if (estimate > top_candidate.logit) top_candidate = {estimate, row};
        });
        return score_exact(workspace.queries[token], top_candidate.row, local);
    }

    // The value that a row's estimate plus its margin must reach for the row to remain a candidate.
    INLINE float get_threshold(int token, const ThreadWorkspace& local) const {
        return (local.best[token].logit - workspace.queries[token].center_logit) / workspace.queries[token].norm;
    }

    void score_candidates(int start, int stop, const ThreadWorkspace& local) const {
        const BitPlane plane = lm_head.coarse;
        int32_t *const tokens = local.candidate_tokens, *const rows = local.candidate_rows;
        int candidate_count = 0;
        for (int token = 0; token < x.row_count; ++token) {
            const uint16_t* const coarse = workspace.queries[token].coarse;
            const float threshold = get_threshold(token, local);
            const int token_start = candidate_count;
            for (int row = start; row < stop; row += kLanes) {
                __builtin_prefetch(coarse + row + kSearchRowsPerTask, 0, 2);
                __builtin_prefetch(plane.margins + row + kSearchRowsPerTask, 0, 2);
                const Floats bound =
                    fma(load_fp16(coarse + row), load<Floats>(plane.scales + row), load<Floats>(plane.margins + row));
                candidate_count += compress_store_at_least(rows + candidate_count, iota(row), bound, threshold);
            }
            for (int index = token_start; index < candidate_count; ++index) tokens[index] = token;
        }
        compute_fine_estimates(local, candidate_count, [&](int token, int row, float estimate) INLINE_LAMBDA {
            if (estimate + lm_head.fine.margins[row] >= get_threshold(token, local))
                local.best[token].update(score_exact(workspace.queries[token], row, local));
        });
    }
};

bool argmax_rows(const QuantizedLmHead& lm_head, const FileRows& fp16_rows, const Activations& x, int32_t* out,
                 ThreadPool& pool) {
    const int thread_count = pool.get_thread_count();
    const ArgMaxSearch search{lm_head, fp16_rows, x,
                              allocate_workspaces<SearchWorkspace>(pool, 1, x.row_count, lm_head.row_count,
                                                                   lm_head.column_count, thread_count)(0)};
    const ThreadWorkspace* const thread_workspaces = search.workspace.thread_workspaces;
    const auto for_each_row_range = [&](auto stage) {
        pool.for_each_task(divide_up(lm_head.row_count, kSearchRowsPerTask), [&](int task, int thread) {
            const int start = task * kSearchRowsPerTask;
            (search.*stage)(start, min(lm_head.row_count, start + kSearchRowsPerTask), thread_workspaces[thread]);
        });
    };
    for (int thread = 0; thread < thread_count; ++thread) {
        *thread_workspaces[thread].has_read_error = false;
        for (int token = 0; token < x.row_count; ++token)
            thread_workspaces[thread].lane_maxima[token] = {splat(-__builtin_inff()), Ints{}};
    }
    pool.for_each_task(x.row_count,
                       [&](int token, int thread) { search.quantize_query(token, thread_workspaces[thread]); });
    for_each_row_range(&ArgMaxSearch::compute_coarse_estimates);
    pool.for_each_task(x.row_count, [&](int token, int thread) {
        LaneMaxima lane_maxima = thread_workspaces[0].lane_maxima[token];
        for (int other = 1; other < thread_count; ++other)
            lane_maxima.update(thread_workspaces[other].lane_maxima[token].estimates,
                               thread_workspaces[other].lane_maxima[token].rows);
        const ArgMax initial_best = search.score_top_candidate(token, lane_maxima, thread_workspaces[thread]);
        for (int other = 0; other < thread_count; ++other) thread_workspaces[other].best[token] = initial_best;
    });
    for_each_row_range(&ArgMaxSearch::score_candidates);
    for (int thread = 0; thread < thread_count; ++thread) {
        if (*thread_workspaces[thread].has_read_error) return false;
        for (int token = 0; token < x.row_count; ++token) {
            thread_workspaces[0].best[token].update(thread_workspaces[thread].best[token]);
            out[token] = thread_workspaces[0].best[token].row;
        }
    }
    return true;
}

}  // namespace
}  // namespace audiopy
