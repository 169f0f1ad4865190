// Int8 GEMM with 16-bit accumulators, for operands whose norms rule out an overflow. Its results are exact.
//
// On AVX2, 32 products then take one multiplication and one addition, where arbitrary int8 operands take five
// instructions. Within a block of kNarrowBlock columns, one accumulator sums the columns 4i and 4i + 1, and another the
// columns 4i + 2 and 4i + 3. The weights of each such half block have a norm of at most kMaxNarrowWeightNorm, and the
// activations one of at most kMaxNarrowInputNorm, so by the Cauchy-Schwarz inequality their dot product fits 16 bits.
//
// The multiplication needs unsigned activations, so the panel has 128 added. Each accumulator starts at -128 times the
// sum of its weights, and wraps around until the block is complete.
#pragma once

#include "kernels/gemm/gemm_int8.h"
#include "kernels/quantize.h"

namespace audiopy {
namespace {

constexpr int kMaxNarrowInputNorm = INT16_MAX / kMaxNarrowWeightNorm;
static_assert(2 * 255 * kMaxNarrowWeight <= INT16_MAX, "the sum of two products must not saturate");

// Quantizes x so that it meets kMaxNarrowInputNorm. `width` is a multiple of kNarrowBlock.
QuantizationParams quantize_narrow_token(const float* x, int width, int8_t* out) {
    constexpr float kMaxRoundingNorm = 4.01f;  // of kNarrowBlock / 2 errors of 0.5
    static_assert(kNarrowBlock == 128 && (!kHasInt16Accumulators || kLanes == 8));
    Floats max_square_sums{};
    for (int block = 0; block < width; block += kNarrowBlock) {
        Floats chains[2] = {};
        UNROLLED_FOR (int v = 0; v < kNarrowBlock / kLanes; ++v) {
            const Floats values = load<Floats>(x + block + v * kLanes);
            chains[v % 2] = fma(values, values, chains[v % 2]);
        }
        Floats sums = chains[0] + chains[1];
        sums += shuffle<get_partner_lane<1>, false>(sums, sums, kAllLanes);
        if constexpr (kHasInt16Accumulators) sums += shuffle<get_partner_lane<4>, false>(sums, sums, kAllLanes);
        max_square_sums = max(sums, max_square_sums);
    }
    const float min_absmax = max_lanes(sqrt(max_square_sums)) * (127 / (kMaxNarrowInputNorm - kMaxRoundingNorm));
    return quantize_values(
        width, [=](int i) INLINE_LAMBDA { return load<Floats>(x + i); }, out, 127, [](int, int) {},
        min_absmax + kMinAbsmax);
}

// The equivalent of gemm_panel_tile for a matrix with narrow_offsets.
template <int VectorCount>
__attribute__((noinline)) void gemm_narrow_tile(const Matrix& matrix, int start, const Ints* panel,
                                                Ints (&out)[VectorCount][kLanes]) {
    constexpr int kRows = min(kLanes, kTileRows * kTileVectors / VectorCount), kStepColumns = 64 / kTileRows;
    const int64_t column_count = matrix.column_count, block_count = column_count / kNarrowBlock;
    std::memset(out, 0, sizeof out);
    for (int row = 0; row < kLanes; row += kRows) {
        const uint8_t* weights = matrix.data + (start + row) * column_count;
        const uint8_t* prefetch_address = weights + kRows * column_count;
        const int32_t* offsets = matrix.narrow_offsets + (start + row) * block_count;
        const int32_t* next_offsets = offsets + kRows * block_count;
        const Ints* x = panel;
        for (const int32_t* const end = offsets + block_count; offsets < end; ++offsets) {
            Ints partial[kRows][VectorCount];
            UNROLLED_FOR (int r = 0; r < kRows; ++r) {
                UNROLLED_FOR (int v = 0; v < VectorCount; ++v) partial[r][v] = splat(offsets[r * block_count]);
            }
            __builtin_prefetch(next_offsets), next_offsets += kRows;
            ROLLED_FOR (const uint8_t* const block_end = weights + kNarrowBlock; weights < block_end;) {
                UNROLLED_FOR (int line = 0; line < kRows / kTileRows; ++line)
                    __builtin_prefetch(prefetch_address, 0, 2), prefetch_address += 64;
                UNROLLED_FOR (int k = 0; k < kStepColumns; k += 4, weights += 4, x += VectorCount) {
                    UNROLLED_FOR (int r = 0; r < kRows; ++r) {
                        const Ints w = splat(load<int32_t>(weights + r * column_count));
                        UNROLLED_FOR (int v = 0; v < VectorCount; ++v)
                            partial[r][v] = dot_partial(partial[r][v], x[v], w);
                    }
                }
            }
            UNROLLED_FOR (int r = 0; r < kRows; ++r) {
                UNROLLED_FOR (int v = 0; v < VectorCount; ++v) out[v][row + r] += reduce_to_int32(partial[r][v]);
            }
            asm("" : "+m"(out));  // in registers, these sums would make the partial ones spill
        }
    }
}

// Writes the initial accumulators of one row's blocks, and returns whether the row is within the limits.
bool compute_narrow_row_offsets(const int8_t* weights, int column_count, int32_t* offsets) {
    Ints violations{};
    for (int block = 0; block < column_count; block += kNarrowBlock) {
        __builtin_prefetch(weights + block + kPrefetchBytes), __builtin_prefetch(weights + block + 64 + kPrefetchBytes);
        Ints sums{}, low_squares{}, high_squares{};
        UNROLLED_FOR (int i = 0; i < kNarrowBlock; i += kVectorBytes) {
            const Bytes values = load<Bytes>(weights + block + i), magnitudes = values < 0 ? -values : values;
            violations |= (Ints)(values > kMaxNarrowWeight) | (Ints)(values < -kMaxNarrowWeight);
            sums = dot_partial(sums, splat(0x01010101), (Ints)values);
            low_squares = dot(low_squares, (Ints)magnitudes & 0xffff, (Ints)magnitudes);
            high_squares = dot(high_squares, (Ints)magnitudes & ~0xffff, (Ints)magnitudes);
        }
        if (max(sum_lanes(low_squares), sum_lanes(high_squares)) > kMaxNarrowWeightNorm * kMaxNarrowWeightNorm)
            return false;
        const uint32_t low_sum = sum_lanes(sums & 0xffff), high_sum = sum_lanes((Ints)((Words)sums >> 16));
        *offsets++ = static_cast<int32_t>((0u - 128 * low_sum) % 0x10000 | (0u - 128 * high_sum) << 16);
    }
    return !sum_lanes(violations != 0);
}

[[maybe_unused]] bool compute_narrow_offsets(const int8_t* data, int row_count, int column_count, int32_t* offsets,
                                             ThreadPool& pool) {
    bool is_narrow = true;
    pool.for_each_task(row_count / kWidthMultiple, [&](int task, int) {
        for (int64_t row = task * kWidthMultiple; row < (task + 1) * kWidthMultiple; ++row) {
            if (!__atomic_load_n(&is_narrow, __ATOMIC_RELAXED)) return;
            if (!compute_narrow_row_offsets(data + row * column_count, column_count,
                                            offsets + row * column_count / kNarrowBlock))
                __atomic_store_n(&is_narrow, false, __ATOMIC_RELAXED);
        }
    });
    return is_narrow;
}

}  // namespace
}  // namespace audiopy
