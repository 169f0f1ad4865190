// Int8 GEMM for token counts that would leave most lanes of a panel empty. Each token occupies two lanes, which cover
// eight columns, so the token count is padded only to half a vector.
#pragma once

#include "kernels/gemm/gemm_int8.h"

namespace audiopy {
namespace {

constexpr int kHalfVectorTokens = kLanes / 2, kMaxSmallGemmTokens = kTileVectors * kHalfVectorTokens;

constexpr int get_zip_source_lane(bool is_upper, int lane) {
    return (is_upper ? kHalfVectorTokens : 0) + lane / 2 + lane % 2 * kLanes;
}
constexpr int get_unzip_source_lane(bool is_odd, int lane) { return 2 * lane + is_odd; }

// Splits one of a panel's `vector_count` vectors into two half vectors, in place. Its first kHalfVectorTokens tokens
// replace each even group of four columns, and its other tokens replace the following odd group.
INLINE void split_panel_vector(Ints* panel, int vector_count, int column_count) {
    for (Ints* const end = panel + column_count / 4 * vector_count; panel < end; panel += 2 * vector_count) {
        const Ints even = panel[0], odd = panel[vector_count];
        panel[0] = shuffle<get_zip_source_lane, false>(even, odd, kAllLanes);
        panel[vector_count] = shuffle<get_zip_source_lane, true>(even, odd, kAllLanes);
    }
}

// The equivalent of gemm_panel_tile for a split panel.
template <int HalfVectorCount, int VectorCount = (HalfVectorCount + 1) / 2>
__attribute__((noinline)) void gemm_small_tile(const Matrix& matrix, int start, const Ints* panel,
                                               Ints (&out)[VectorCount][kLanes]) {
    typedef int64_t Int64s __attribute__((vector_size(kVectorBytes)));
    const int64_t column_count = matrix.column_count;
    for (int row = 0; row < kLanes; row += kTileRows) {
        Ints accumulators[kTileRows][2 * VectorCount] = {};
        const uint8_t* weights = matrix.data + (start + row) * column_count;
        const uint8_t *prefetch_address = weights + kTileRows * column_count, *const end = weights + column_count;
        const Ints* x = panel;
        do {
            __builtin_prefetch(prefetch_address, 0, 2), prefetch_address += 8 * kTileRows;
            UNROLLED_FOR (int r = 0; r < kTileRows; ++r) {
                const Ints w = (Ints)(load<int64_t>(weights + r * column_count) + Int64s{});
                UNROLLED_FOR (int h = 0; h < HalfVectorCount; ++h)
                    accumulators[r][h] = dot_signed(accumulators[r][h], w, x[h % 2 * VectorCount + h / 2]);
            }
            weights += 8, x += 2 * VectorCount;
        } while (weights < end);
        UNROLLED_FOR (int r = 0; r < kTileRows; ++r) {
            UNROLLED_FOR (int v = 0; v < VectorCount; ++v) {
                const Ints low = accumulators[r][2 * v], high = accumulators[r][2 * v + 1];
                out[v][row + r] = shuffle<get_unzip_source_lane, false>(low, high, kAllLanes) +
                                  shuffle<get_unzip_source_lane, true>(low, high, kAllLanes) +
                                  (kOffsetsSignedInput ? matrix.row_offsets[start + row + r] : 0);
            }
        }
    }
}

// The equivalent of gemm_panel_by_token for a panel that went through split_panel_vector.
template <class Prefetch, class Sink>
INLINE void gemm_small_panel(const Matrix& matrix, int start, int stop, const Ints* panel, int token_count,
                             const Prefetch& prefetch, const Sink& sink) {
    dispatch_constant<kTileVectors>(divide_up(token_count, kHalfVectorTokens),
                                    [&](auto half_vector_count) INLINE_LAMBDA {
                                        for (int row = start; row < stop; row += kLanes) {
                                            prefetch(row);
                                            Ints accumulators[(half_vector_count() + 1) / 2][kLanes];
                                            gemm_small_tile<half_vector_count()>(matrix, row, panel, accumulators);
                                            emit_by_token(accumulators, row, token_count, sink);
                                        }
                                    });
}

}  // namespace
}  // namespace audiopy
