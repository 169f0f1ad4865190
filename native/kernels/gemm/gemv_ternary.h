// GEMV of packed 2-bit codes with up to kGemvTokensPerPass tokens. The lanes run along a row, and are reduced at the
// end.
#pragma once

#include "kernels/gemm/gemm_int8.h"

namespace audiopy {
namespace {

constexpr int kGemvTokensPerPass = 4;
constexpr int kMaxTiles = 8;  // tiles of kLanes rows per call

// The dot products, not yet reduced across lanes, of TokenCount tokens with the RowCount rows of `codes` from row
// `start`.
template <int RowCount, int TokenCount>
INLINE void gemv_ternary_rows(const uint8_t* codes, int64_t stride, const int8_t* x, Ints (&out)[TokenCount][4],
                              int start, Prefetcher& prefetcher) {
    constexpr int kChains = TokenCount == 1 && !kHasInt16Accumulators ? 2 : 1;  // hides the latency of dot
    constexpr int kMaxInt16Bytes = kMaxInt16Dots * kLanes;                      // of a row, before int16 would overflow
    Ints accumulators[RowCount][TokenCount] = {};
    codes += start * stride;
    const uint8_t* const end = codes + stride;
    do {
        Ints partial[RowCount][TokenCount][kChains] = {};
        const uint8_t* const stop =
            kHasInt16Accumulators && end - codes > kMaxInt16Bytes ? codes + kMaxInt16Bytes : end;
        do {
            UNROLLED_FOR (int line = 0; line < RowCount * kBlockBytes / 64; ++line) prefetcher.prefetch_next();
            UNROLLED_FOR (int i = 0; i < kCodeBlock / kVectorBytes; ++i) {
                Ints inputs[TokenCount];
                UNROLLED_FOR (int t = 0; t < TokenCount; ++t)
                    inputs[t] = load<Ints>(x + t * kCodeBlock + i * kVectorBytes);
                UNROLLED_FOR (int r = 0; r < RowCount; ++r) {
                    const Ints w = unpack_codes(codes + r * stride, i);
                    UNROLLED_FOR (int t = 0; t < TokenCount; ++t)
                        partial[r][t][i % kChains] = dot_partial(partial[r][t][i % kChains], w, inputs[t]);
                }
            }
            x += TokenCount * kCodeBlock;
        } while ((codes += kBlockBytes) < stop);
        UNROLLED_FOR (int r = 0; r < RowCount; ++r) {
            UNROLLED_FOR (int t = 0; t < TokenCount; ++t) {
                UNROLLED_FOR (Ints chain : partial[r][t]) accumulators[r][t] += reduce_to_int32(chain);
            }
        }
    } while (kHasInt16Accumulators && codes < end);
    UNROLLED_FOR (int r = 0; r < RowCount; ++r) {
        UNROLLED_FOR (int t = 0; t < TokenCount; ++t) out[t][start + r] = accumulators[r][t];
    }
}

// Multiplies tile_count * kLanes rows by TokenCount tokens, whose blocks are interleaved in x. Not inlined, because the
// caller's variables would make the accumulators spill.
template <int TokenCount>
__attribute__((noinline)) void gemv_ternary(const uint8_t* codes, int64_t stride, int tile_count, const int8_t* x,
                                            Ints (*out)[kMaxTiles], Prefetcher& shared_prefetcher) {
    constexpr int kRowsPerCall = kRegisters == 32 || TokenCount == 1 ? 4 : 2;
    Prefetcher prefetcher = shared_prefetcher;
    for (int tile = 0; tile < tile_count; ++tile) {
        Ints quads[TokenCount][kLanes / 4];
        ROLLED_FOR (int quad = 0; quad < kLanes / 4; ++quad, codes += 4 * stride) {
            Ints row_sums[TokenCount][4];
            UNROLLED_FOR (int start = 0; start < 4; start += kRowsPerCall)
                gemv_ternary_rows<kRowsPerCall>(codes, stride, x, row_sums, start, prefetcher);
            UNROLLED_FOR (int t = 0; t < TokenCount; ++t) quads[t][quad] = reduce_four_vectors(row_sums[t]);
        }
        UNROLLED_FOR (int t = 0; t < TokenCount; ++t) out[t][tile] = reduce_quads(quads[t]);
    }
    shared_prefetcher = prefetcher;
}

}  // namespace
}  // namespace audiopy
