// Register blocking for ternary GEMM: splits the tokens into passes whose accumulators fit in registers.
#pragma once

#include "kernels/gemm/gemm_ternary_transposed.h"
#include "kernels/gemm/gemv_ternary.h"

namespace audiopy {
namespace {

constexpr int kL1BudgetBytes = 24 << 10;

struct RegisterBlocking {
    int token_count;
    bool is_transposed;
    int pass_count, tokens_per_pass;

    explicit RegisterBlocking(int total_token_count)
        : token_count(total_token_count),
          is_transposed(kSupportsTranspose && total_token_count > kGemvTokensPerPass),
          pass_count(divide_up(total_token_count, is_transposed ? kTransposedTokensPerPass : kGemvTokensPerPass)),
          tokens_per_pass(round_up(divide_up(total_token_count, pass_count), is_transposed ? 2 : 1)) {}

    int count_pass_tokens(int start) const { return min(tokens_per_pass, token_count - start); }
    bool uses_winograd(int token) const { return is_transposed && is_winograd_token(token); }

    // Copies the quantized `values` of `token` to their interleaved position in x, where gemm_ternary_passes reads
    // them.
    INLINE void pack_token(const int8_t* values, int token, int column_count, int8_t* x) const {
        const int start = token - token % tokens_per_pass;
        x += int64_t{start} * column_count + (token - start) * kCodeBlock;
        for (int column = 0; column < column_count; column += kCodeBlock)
            std::memcpy(x + column * count_pass_tokens(start), values + column, kCodeBlock);
    }
};

using PassKernel = void(const uint8_t*, int64_t, int, const int8_t*, Ints (*)[kMaxTiles], Prefetcher&);

INLINE PassKernel* select_pass_kernel(int token_count, [[maybe_unused]] bool is_transposed,
                                      [[maybe_unused]] bool uses_winograd) {
    PassKernel* kernel = nullptr;
    dispatch_constant<kGemvTokensPerPass>(token_count, [&](auto constant) { kernel = gemv_ternary<constant()>; });
#if defined(AUDIOPY_AVX512)
    if (is_transposed)
        dispatch_constant<kTransposedTokensPerPass>(token_count, [&](auto constant) {
            kernel =
                uses_winograd ? gemm_ternary_transposed<constant(), true> : gemm_ternary_transposed<constant(), false>;
        });
#endif
    return kernel;
}

// Multiplies the matrix rows [start, stop) by the tokens that pack_token wrote to x. If the matrix has row_offsets, the
// tokens that RegisterBlocking::uses_winograd selects must be transformed. For each chunk of rows it calls
// prefetch(row, tile_count), and then sink(token, row, tile_count, accumulators) for each token, with kLanes rows in
// the lanes of each accumulator.
template <class Prefetch, class Sink>
INLINE void gemm_ternary_passes(const Matrix& matrix, int start, int stop, const int8_t* x, int token_count,
                                const Prefetch& prefetch, const Sink& sink) {
    const int64_t stride = matrix.column_count / 4;
    const RegisterBlocking blocking(token_count);
    const int32_t* const offsets = blocking.is_transposed ? matrix.row_offsets : nullptr;
    // Limit the chunk so that its rows are still in L1 for later passes.
    const int l1_tile_count = max(1, kL1BudgetBytes / (kLanes * matrix.column_count / 4));
    const int max_tile_count = blocking.pass_count > 1 ? min(kMaxTiles, l1_tile_count) : kMaxTiles;
    const int prefetch_distance_rows = blocking.pass_count > 1  ? max_tile_count * kLanes
                                       : blocking.is_transposed ? kLanes
                                                                : 4;
    for (int row = start; row < stop; row += max_tile_count * kLanes) {
        const int tile_count = min(max_tile_count, (stop - row) / kLanes);
        prefetch(row, tile_count);
        for (int tile = 0; offsets && tile < tile_count; ++tile) __builtin_prefetch(offsets + row + tile * kLanes);
        const uint8_t* const codes = matrix.data + row * stride;
        // Each pass prefetches a part of the next chunk, so that memory bandwidth is used throughout.
        Prefetcher prefetcher{codes + prefetch_distance_rows * stride + kPrefetchBytes,
                              divide_up(64, blocking.pass_count)};
        for (int token = 0; token < token_count; token += blocking.tokens_per_pass) {
            const int pass_token_count = blocking.count_pass_tokens(token);
            Ints accumulators[kTransposedTokensPerPass][kMaxTiles];
            select_pass_kernel(pass_token_count, blocking.is_transposed, offsets)(
                codes, stride, tile_count, x + int64_t{token} * matrix.column_count, accumulators, prefetcher);
            for (int t = 0; t < pass_token_count; ++t) {
                for (int tile = 0; offsets && blocking.uses_winograd(t) && tile < tile_count; ++tile)
                    accumulators[t][tile] += load<Ints>(offsets + row + tile * kLanes);
                sink(token + t, row, tile_count, accumulators[t]);
            }
        }
    }
}

}  // namespace
}  // namespace audiopy
