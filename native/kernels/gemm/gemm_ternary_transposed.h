// GEMM of packed 2-bit codes with several tokens, on 512-bit vectors. Each row occupies two lanes, and eight columns of
// a token are broadcast against them, which needs no ALU port. The rows are transposed into lanes as they are read.
#pragma once

#include "kernels/gemm/gemv_ternary.h"
#include "kernels/gemm/winograd.h"

namespace audiopy {
namespace {

constexpr int kTransposedTokensPerPass = 8;
constexpr int kBlockQuadwords = kBlockBytes / 8;

#if defined(AUDIOPY_AVX512)
// out[i] gets the i-th eight bytes of each row's block.
INLINE void transpose_eight_rows(const uint8_t* codes, int64_t stride, Words* out) {
    asm("" : "+r"(codes));  // otherwise each row's address would occupy a register
    __m512i row_pairs[4];
    UNROLLED_FOR (int i = 0; i < 4; ++i) {
        const uint8_t* const row = codes + (i / 2 * 4 + i % 2) * stride;
        row_pairs[i] =
            _mm512_inserti64x4(_mm512_castsi256_si512(load<__m256i>(row)), load<__m256i>(row + 2 * stride), 1);
    }
    const __m512i even[] = {_mm512_unpacklo_epi64(row_pairs[0], row_pairs[1]),
                            _mm512_unpacklo_epi64(row_pairs[2], row_pairs[3])},
                  odd[] = {_mm512_unpackhi_epi64(row_pairs[0], row_pairs[1]),
                           _mm512_unpackhi_epi64(row_pairs[2], row_pairs[3])};
    out[0] = (Words)_mm512_shuffle_i64x2(even[0], even[1], 0x88);
    out[1] = (Words)_mm512_shuffle_i64x2(odd[0], odd[1], 0x88);
    out[2] = (Words)_mm512_shuffle_i64x2(even[0], even[1], 0xdd);
    out[3] = (Words)_mm512_shuffle_i64x2(odd[0], odd[1], 0xdd);
}

INLINE Ints splat_int64(const int8_t* source) { return (Ints)_mm512_set1_epi64(load<int64_t>(source)); }

// The codes of run `run`, one of the four that share the bytes of `packed`. All processors that use Winograd's identity
// have GFNI, which shifts and masks in one instruction.
template <bool HasGfni>
INLINE Ints extract_run_codes(Words packed, int run) {
    const int shift = 6 - 2 * run;
    if (!HasGfni || shift == 0) return mask_low_codes(packed >> shift);
    Ints codes;  // bit i of each byte is the bit that byte 7 - i of the matrix selects
    asm("vgf2p8affineqb $0, %2, %1, %0"
        : "=v"(codes)
        : "v"(packed), "v"(_mm512_set1_epi64(static_cast<int64_t>(uint64_t{0x0102} << (48 + shift)))));
    return codes;
}

// Multiplies tile_count * kLanes rows by TokenCount tokens, whose blocks are interleaved in x. With UsesWinograd, the
// odd tokens must have gone through apply_winograd_transform.
template <int TokenCount, bool UsesWinograd>
__attribute__((noinline)) void gemm_ternary_transposed(const uint8_t* codes, int64_t stride, int tile_count,
                                                       const int8_t* x, Ints (*out)[kMaxTiles],
                                                       Prefetcher& shared_prefetcher) {
    // Each block is transposed while the previous one is multiplied, so that the multipliers do not stall.
    Words transposed[2][2][kBlockQuadwords];
    UNROLLED_FOR (int half = 0; half < 2; ++half)
        transpose_eight_rows(codes + 8 * half * stride, stride, transposed[0][half]);
    Prefetcher prefetcher = shared_prefetcher;
    for (int tile = 0, current = 0; tile < tile_count; ++tile, codes += kLanes * stride) {
        const uint8_t* const next_tile = tile + 1 < tile_count ? codes + kLanes * stride : codes;
        const int8_t* inputs = x;
        Ints accumulators[TokenCount][2] = {};
        for (int64_t offset = kBlockBytes; offset <= stride; offset += kBlockBytes, current ^= 1) {
            const uint8_t* const next = offset < stride ? codes + offset : next_tile;
            ROLLED_FOR (int i = 0; i < kBlockQuadwords; ++i, inputs += 8) {
                if (i % 2 == 0) transpose_eight_rows(next + 4 * i * stride, stride, transposed[current ^ 1][i / 2]);
                prefetcher.prefetch_next(), prefetcher.prefetch_next();
                UNROLLED_FOR (int run = 0; run < 4; run += 2) {
                    Ints c[2], d[2];
                    UNROLLED_FOR (int half = 0; half < 2; ++half) {
                        c[half] = extract_run_codes<UsesWinograd>(transposed[current][half][i], run);
                        d[half] = extract_run_codes<UsesWinograd>(transposed[current][half][i], run + 1);
                    }
                    UNROLLED_FOR (int token = 0; token < TokenCount; ++token) {
                        const int8_t* const source = inputs + token * kCodeBlock + run * kRunCodes;
                        const Ints first = splat_int64(source), second = splat_int64(source + kRunCodes);
                        UNROLLED_FOR (int half = 0; half < 2; ++half) {
                            Ints& accumulator = accumulators[token][half];
                            accumulator = UsesWinograd && is_winograd_token(token)
                                              ? dot_winograd(accumulator, first, second, c[half], d[half])
                                              : dot(dot(accumulator, c[half], first), d[half], second);
                        }
                    }
                }
            }
            inputs += TokenCount * kCodeBlock - kRunCodes;
        }
        UNROLLED_FOR (int token = 0; token < TokenCount; ++token)
            out[token][tile] = deinterleave<false>(accumulators[token][0], accumulators[token][1]) +
                               deinterleave<true>(accumulators[token][0], accumulators[token][1]);
    }
    shared_prefetcher = prefetcher;
}
#endif

}  // namespace
}  // namespace audiopy
