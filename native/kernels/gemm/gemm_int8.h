// Integer GEMM for many tokens. It reads the weights in the file's layout, and its results are exact.
//
// A panel holds quantized activations as (column_count / 4, vector_count) vectors, with one token per lane and four
// columns in each lane. Four weights at a time are broadcast against it.
#pragma once

#include "kernels/vector.h"

namespace audiopy {
namespace {

// Codes have two bits. A block's bytes hold four runs of codes, the first run in the highest bits.
constexpr int kCodeBlock = 128, kBlockBytes = 32, kRunCodes = 32;

INLINE Ints mask_low_codes(Words bytes) { return (Ints)(bytes & 0x03030303u); }

// Vector `index` of a block's codes.
INLINE Ints unpack_codes(const uint8_t* block, int index) {
    const int start = index * kVectorBytes;
    Words shifts;
    UNROLLED_FOR (int lane = 0; lane < kLanes; ++lane) shifts[lane] = 6 - (start + 4 * lane) / kRunCodes * 2;
    return mask_low_codes(load_repeating_32_bytes(block + start % kBlockBytes) >> shifts);
}

enum class Operands {
    Int8BySigned,    // the panel went through offset_signed
    Int8ByPositive,  // the panel holds 0..127
    CodesBySigned,   // ternary codes 0..2; each result exceeds the true value by the token's sum
};

template <Operands OperandTypes, int VectorCount>
INLINE void accumulate_tile(Ints (&accumulators)[kTileRows][VectorCount], const uint8_t* weights, int64_t stride,
                            const Ints* panel) {
    Ints x[VectorCount];
    UNROLLED_FOR (int v = 0; v < VectorCount; ++v) x[v] = panel[v];
    UNROLLED_FOR (int r = 0; r < kTileRows; ++r) {
        const Ints w = splat(load<int32_t>(weights + r * stride));
        UNROLLED_FOR (int v = 0; v < VectorCount; ++v) {
            if (OperandTypes == Operands::Int8BySigned) accumulators[r][v] = dot_signed(accumulators[r][v], w, x[v]);
            if (OperandTypes == Operands::Int8ByPositive) accumulators[r][v] = dot(accumulators[r][v], x[v], w);
            if (OperandTypes == Operands::CodesBySigned) accumulators[r][v] = dot_partial(accumulators[r][v], w, x[v]);
        }
    }
}

// Calls sink(row, accumulators[kTileRows][VectorCount]) for each tile of the matrix rows [start, stop). ColumnCount is
// the matrix's column count as a compile-time constant, or 0 if it is dynamic.
template <Operands OperandTypes, int VectorCount, int ColumnCount = 0, class Sink>
INLINE void gemm_panel(const Matrix& matrix, int start, int stop, const Ints* panel, const Sink& sink) {
    const int64_t column_count = ColumnCount ? ColumnCount : matrix.column_count;
    const uint8_t* const data = matrix.data;
    const int32_t* const row_offsets = matrix.row_offsets;
    for (int row = start; row < stop; row += kTileRows) {
        Ints accumulators[kTileRows][VectorCount];
        UNROLLED_FOR (int r = 0; r < kTileRows; ++r) {
            const bool has_row_offsets = OperandTypes == Operands::Int8BySigned && kOffsetsSignedInput;
            UNROLLED_FOR (int v = 0; v < VectorCount; ++v)
                accumulators[r][v] = splat(has_row_offsets ? row_offsets[row + r] : 0);
        }
        // The next tile's rows are prefetched while this tile is computed.
        const Ints* x = panel;
        if constexpr (OperandTypes == Operands::CodesBySigned) {
            const int64_t stride = column_count / 4;
            const uint8_t* weights = data + row * stride;
            const uint8_t* prefetch_address = weights + kTileRows * stride;
            for (const uint8_t* end = weights + stride; weights < end; weights += kBlockBytes) {
                Ints codes[kTileRows][kCodeBlock / kVectorBytes];
                UNROLLED_FOR (int r = 0; r < kTileRows; ++r) {
                    UNROLLED_FOR (int i = 0; i < kCodeBlock / kVectorBytes; ++i)
                        codes[r][i] = unpack_codes(weights + r * stride, i);
                    if (r % 2 == 0) __builtin_prefetch(prefetch_address, 0, 2), prefetch_address += 64;
                }
                static_assert(kCodeBlock / 4 <= kMaxInt16Dots);
                Ints partial[kTileRows][VectorCount] = {};
                _Pragma("GCC unroll 2") for (int k = 0; k < kCodeBlock; k += 4, x += VectorCount)
                    accumulate_tile<OperandTypes>(kHasInt16Accumulators ? partial : accumulators,
                                                  reinterpret_cast<const uint8_t*>(codes) + k, kCodeBlock, x);
                UNROLLED_FOR (int r = 0; r < kTileRows; ++r) {
                    UNROLLED_FOR (int v = 0; v < VectorCount; ++v) accumulators[r][v] += reduce_to_int32(partial[r][v]);
                }
            }
        } else {
            const uint8_t* weights = data + row * column_count;
            const uint8_t* prefetch_address = weights + kTileRows * column_count;
            const uint8_t* const end = weights + column_count;
            if (weights >= end) __builtin_unreachable();
            ROLLED_FOR (; weights < end; weights += 4, x += VectorCount) {
                if (!ColumnCount) __builtin_prefetch(prefetch_address, 0, 2), prefetch_address += 4 * kTileRows;
                accumulate_tile<OperandTypes>(accumulators, weights, column_count, x);
            }
        }
        sink(row, accumulators);
    }
}

// Computes the kLanes rows from `start`. Not inlined, because the caller's variables would make the accumulators spill.
template <Operands OperandTypes, int VectorCount, int ColumnCount>
__attribute__((noinline)) void gemm_panel_tile(const Matrix& matrix, int start, const Ints* panel,
                                               Ints (&out)[VectorCount][kLanes]) {
    gemm_panel<OperandTypes, VectorCount, ColumnCount>(matrix, start, start + kLanes, panel,
                                                       [&](int row, const auto& accumulators) INLINE_LAMBDA {
                                                           UNROLLED_FOR (int r = 0; r < kTileRows; ++r) {
                                                               UNROLLED_FOR (int v = 0; v < VectorCount; ++v)
                                                                   out[v][row - start + r] = accumulators[r][v];
                                                           }
                                                       });
}

// Transposes `accumulators` from one token per lane to one row per lane, and calls `sink` for each token.
template <int VectorCount, class V, class Sink>
INLINE void emit_by_token(V (&accumulators)[VectorCount][kLanes], int row, int token_count, const Sink& sink) {
    for (int v = 0; v < VectorCount; ++v) {
        transpose(accumulators[v]);
        const int lane_count = min(kLanes, token_count - v * kLanes);
        for (int lane = 0; lane < lane_count; ++lane) sink(v * kLanes + lane, row, accumulators[v][lane]);
    }
}

// Calls sink(token, row, accumulators), with kLanes rows in the lanes, for the panel's first `token_count` tokens. It
// calls prefetch(row) before it computes each set of kLanes rows.
template <Operands OperandTypes, int VectorCount, int ColumnCount = 0, class Prefetch, class Sink>
INLINE void gemm_panel_by_token(const Matrix& matrix, int start, int stop, const Ints* panel, int token_count,
                                const Prefetch& prefetch, const Sink& sink) {
    for (int row = start; row < stop; row += kLanes) {
        prefetch(row);
        Ints accumulators[VectorCount][kLanes];
        gemm_panel_tile<OperandTypes, VectorCount, ColumnCount>(matrix, row, panel, accumulators);
        emit_by_token(accumulators, row, token_count, sink);
    }
}

constexpr int kPrefetchBytes = 4096;

// A GEMM calls prefetch_next once for each cache line of weights that it reads.
struct Prefetcher {
    const uint8_t* address;
    int64_t stride_bytes;

    INLINE void prefetch_next() { __builtin_prefetch(address), address += stride_bytes; }
};

void compute_row_offsets(const int8_t* data, int row_count, int column_count, int32_t* offsets, ThreadPool& pool) {
    pool.for_each_task(row_count / kWidthMultiple, [&](int task, int) {
        for (int row = task * kWidthMultiple; row < (task + 1) * kWidthMultiple; ++row) {
            const int8_t* weights = data + int64_t{row} * column_count;
            Ints accumulators{};
            int column = 0;
            for (; column + kVectorBytes <= column_count; column += kVectorBytes) {
                __builtin_prefetch(weights + column + kPrefetchBytes);
                accumulators = dot(accumulators, splat(0x01010101), load<Ints>(weights + column));
            }
            int32_t sum = sum_lanes(accumulators);
            for (; column < column_count; ++column) sum += weights[column];
            offsets[row] = -128 * sum;
        }
    });
}

}  // namespace
}  // namespace audiopy
