// Integer GEMM of many tokens with Q8_0 or Q4_0 weights. Activations get one scale per 32 columns, like the weights,
// because models that were not trained for int8 have outliers that make one scale per token too coarse.
//
// For each block the panel holds ten rows of vectors: eight of four columns each, one of scales, and one with the
// accumulators' initial value, which cancels the weights' offset.
#pragma once

#include "kernels/gemm/gemm_float.h"
#include "kernels/quantize.h"

namespace audiopy {
namespace {

constexpr int kBlockQuads = kScaleBlock / 4, kBlockPanelRows = kBlockQuads + 2;
constexpr int kBlockTileRows = kLanes == 16 ? 4 : 2;  // each needs an integer and a float accumulator

constexpr int get_weight_offset(WeightType weight_type) {
    return weight_type == WeightType::Q4_0 ? 8 : kOffsetsSignedInput ? 128 : 0;
}

// Quantizes `token_count` tokens into the lanes of one of a panel's `vector_count` vectors.
void quantize_blocks(const float* x, int token_count, int column_count, WeightType weight_type, Ints* panel,
                     int vector_count) {
    for (int block = 0; block < column_count; block += kScaleBlock, panel += kBlockPanelRows * vector_count) {
        Floats values[kScaleBlock / kLanes][kLanes], absmaxes[2] = {splat(kMinAbsmax), splat(kMinAbsmax)};
        UNROLLED_FOR (int part = 0; part < kScaleBlock / kLanes; ++part) {
            UNROLLED_FOR (int lane = 0; lane < kLanes; ++lane)
                values[part][lane] =
                    load<Floats>(x + int64_t{min(lane, token_count - 1)} * column_count + block + part * kLanes);
            transpose(values[part]);
            UNROLLED_FOR (int i = 0; i < kLanes; ++i) absmaxes[i % 2] = max(abs(values[part][i]), absmaxes[i % 2]);
        }
        const Floats absmax = max(absmaxes[0], absmaxes[1]), inverse_scale = 127.0f / absmax;
        Ints block_sums{};
        UNROLLED_FOR (int quad = 0; quad < kBlockQuads; ++quad) {
            const Floats* four_columns = values[4 * quad / kLanes] + 4 * quad % kLanes;
            const Ints bytes =
                pack_bytes(round(four_columns[0] * inverse_scale), round(four_columns[1] * inverse_scale),
                           round(four_columns[2] * inverse_scale), round(four_columns[3] * inverse_scale));
            panel[quad * vector_count] = bytes;
            block_sums = dot(block_sums, splat(0x01010101), bytes);
        }
        panel[kBlockQuads * vector_count] = (Ints)(absmax * (1.0f / 127.0f));
        panel[(kBlockQuads + 1) * vector_count] = block_sums * -get_weight_offset(weight_type);
    }
}

typedef uint8_t SixteenCodes __attribute__((vector_size(16)));
typedef uint8_t ThirtyTwoCodes __attribute__((vector_size(32)));

// One block of each of a tile's rows, in the representation that the dot product expects.
struct UnpackedBlock {
    uint8_t codes[kBlockTileRows][kScaleBlock];
    float scales[kBlockTileRows];
};

template <WeightType Type>
INLINE void unpack_block(const uint8_t* weights, int64_t stride, UnpackedBlock& out) {
    using CodeVector = std::conditional_t<Type == WeightType::Q4_0 || kLanes == 4, SixteenCodes, ThirtyTwoCodes>;
    UNROLLED_FOR (int r = 0; r < kBlockTileRows; ++r, weights += stride) {
        out.scales[r] = load_fp16_scalar(weights);
        UNROLLED_FOR (int offset = 0; offset < kScaleBlock; offset += sizeof(CodeVector)) {
            if constexpr (Type == WeightType::Q4_0)
                store(out.codes[r] + offset, load<CodeVector>(weights + 2) >> offset / 4 & 15);
            else
                store(out.codes[r] + offset, load<CodeVector>(weights + 2 + offset) ^ uint8_t{get_weight_offset(Type)});
        }
    }
}

// Multiplies `block_count` blocks of a tile's rows by the panel. The results are added to `out` if `is_accumulating`,
// and overwrite it otherwise. It prefetches as many bytes as it reads from `prefetch_address`.
template <WeightType Type, int VectorCount>
__attribute__((noinline)) void accumulate_blocks(const uint8_t* stored, int64_t stride, int block_count,
                                                 const Ints* panel, Floats* out, bool is_accumulating,
                                                 const uint8_t* prefetch_address) {
    constexpr int kStoredBlockBytes = get_row_bytes(Type, kScaleBlock),
                  kPrefetchStride = kBlockTileRows * kStoredBlockBytes;
    UnpackedBlock unpacked[2];  // double buffer: the next block is unpacked while this one is multiplied
    unpack_block<Type>(stored, stride, unpacked[0]);
    Floats totals[kBlockTileRows][VectorCount];
    UNROLLED_FOR (int r = 0; r < kBlockTileRows; ++r) {
        UNROLLED_FOR (int v = 0; v < VectorCount; ++v) totals[r][v] = is_accumulating ? out[v * kLanes + r] : Floats{};
    }
    for (int block = 0; block < block_count;
         ++block, panel += kBlockPanelRows * VectorCount, prefetch_address += kPrefetchStride) {
        UNROLLED_FOR (int line = 0; line <= kBlockTileRows / 2; ++line)
            __builtin_prefetch(prefetch_address + 64 * line, 0, 2);
        const UnpackedBlock& weights = unpacked[block % 2];
        unpack_block<Type>(stored + min(block + 1, block_count - 1) * kStoredBlockBytes, stride,
                           unpacked[(block + 1) % 2]);
        Ints accumulators[kBlockTileRows][VectorCount];
        UNROLLED_FOR (int r = 0; r < kBlockTileRows; ++r) {
            UNROLLED_FOR (int v = 0; v < VectorCount; ++v)
                accumulators[r][v] = panel[(kBlockQuads + 1) * VectorCount + v];
        }
        UNROLLED_FOR (int quad = 0; quad < kBlockQuads; ++quad) {
            UNROLLED_FOR (int r = 0; r < kBlockTileRows; ++r) {
                const Ints w = splat(load<int32_t>(weights.codes[r] + 4 * quad));
                UNROLLED_FOR (int v = 0; v < VectorCount; ++v) {
                    const Ints x = panel[quad * VectorCount + v];
                    accumulators[r][v] =
                        get_weight_offset(Type) ? dot(accumulators[r][v], w, x) : dot_signed(accumulators[r][v], w, x);
                }
            }
        }
        UNROLLED_FOR (int r = 0; r < kBlockTileRows; ++r) {
            UNROLLED_FOR (int v = 0; v < VectorCount; ++v)
                totals[r][v] = fma(to_floats(accumulators[r][v]),
                                   (Floats)panel[kBlockQuads * VectorCount + v] * weights.scales[r], totals[r][v]);
        }
    }
    UNROLLED_FOR (int r = 0; r < kBlockTileRows; ++r) {
        UNROLLED_FOR (int v = 0; v < VectorCount; ++v) out[v * kLanes + r] = totals[r][v];
    }
}

// The equivalent of gemm_panel_by_token, with float accumulators.
template <WeightType Type, int VectorCount, class Prefetch, class Sink>
void gemm_block_quantized_panel(const Matrix& matrix, int start, int stop, const Ints* panel, int token_count,
                                const Prefetch& prefetch, const Sink& sink) {
    constexpr int kStoredBlockBytes = get_row_bytes(Type, kScaleBlock), kBlocksPerChunk = 16;
    const int block_count = matrix.column_count / kScaleBlock;
    const int64_t stride = get_row_bytes(Type, matrix.column_count);
    for (int row = start; row < stop; row += kLanes) {
        prefetch(row);
        Floats accumulators[VectorCount][kLanes];
        // The column loop is outermost, so that one chunk of the panel stays in L1 for all kLanes rows.
        const uint8_t* prefetch_address = matrix.data + (row + kLanes) * stride;
        for (int block = 0; block < block_count; block += kBlocksPerChunk) {
            const int chunk_block_count = min(kBlocksPerChunk, block_count - block);
            for (int r = 0; r < kLanes;
                 r += kBlockTileRows, prefetch_address += chunk_block_count * kBlockTileRows * kStoredBlockBytes) {
                accumulate_blocks<Type, VectorCount>(
                    matrix.data + (row + r) * stride + block * kStoredBlockBytes, stride, chunk_block_count,
                    panel + block * kBlockPanelRows * VectorCount, &accumulators[0][r], block > 0, prefetch_address);
            }
        }
        emit_by_token(accumulators, row, token_count, sink);
    }
}

}  // namespace
}  // namespace audiopy
