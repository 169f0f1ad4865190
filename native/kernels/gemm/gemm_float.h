// GEMM of float activations with weights that are dequantized as they are read. The lanes run along a row, so a token's
// result does not depend on the other tokens.
#pragma once

#include "kernels/gemm/gemm_int8.h"

namespace audiopy {
namespace {

// Q8_0 and Q4_0 store 32 weights after a float16 scale. Q4_0 weights are offset by 8, and the first 16 are in the low
// nibbles.
constexpr int kScaleBlock = 32;

constexpr bool has_scale_blocks(WeightType weight_type) {
    return weight_type == WeightType::Q8_0 || weight_type == WeightType::Q4_0;
}

constexpr int64_t get_row_bytes(WeightType weight_type, int64_t column_count) {
    if (has_scale_blocks(weight_type)) return column_count / kScaleBlock * (weight_type == WeightType::Q8_0 ? 34 : 18);
    return column_count * (weight_type == WeightType::F32 ? 4 : weight_type == WeightType::Int8Rows ? 1 : 2);
}

INLINE Floats splat_fp16(const uint8_t* source) {
    typedef uint16_t Fp16Vector __attribute__((vector_size(2 * kLanes)));
    const Fp16Vector fp16_values = load<uint16_t>(source) + Fp16Vector{};
    return load_fp16(reinterpret_cast<const uint16_t*>(&fp16_values));
}

// Vector `index` of the weights at `unit`, which is a block for Q8_0 and Q4_0 and a single vector otherwise.
template <WeightType Type>
INLINE Floats dequantize(const uint8_t* unit, int index) {
    if constexpr (Type == WeightType::F32) return load<Floats>(unit);
    if constexpr (Type == WeightType::Int8Rows) return to_floats(load_bytes(unit));  // the caller applies the scale
    if constexpr (Type == WeightType::F16) return load_fp16(reinterpret_cast<const uint16_t*>(unit));
    if constexpr (Type == WeightType::BF16) return (Floats)((Words)load_uint16(unit) << 16);
    const Floats scale = splat_fp16(unit);
    if constexpr (Type == WeightType::Q8_0) return to_floats(load_bytes(unit + 2 + index * kLanes)) * scale;
    const Ints codes = load_bytes(unit + 2 + index * kLanes % 16) >> (index * kLanes < 16 ? 0 : 4) & 15;
    return fma(to_floats(codes), scale, scale * -8.0f);
}

constexpr int kFloatTokensPerPass = kRegisters == 32 ? 6 : 2;

// Multiplies kLanes rows by TokenCount tokens, and stores the results with one row per lane. It prefetches 1 /
// pass_count of as many bytes as it reads from `prefetch_address`, and returns the next address to prefetch.
template <WeightType Type, int TokenCount>
__attribute__((noinline)) const uint8_t* gemm_float_tile(const uint8_t* row_data, int column_count, const float* x,
                                                         Floats* out, const uint8_t* prefetch_address, int pass_count) {
    constexpr int kUnit = has_scale_blocks(Type) ? kScaleBlock : kLanes, kUnitBytes = get_row_bytes(Type, kUnit);
    constexpr int kCacheLines = divide_up(4 * kUnitBytes, 64);
    const int64_t stride = get_row_bytes(Type, column_count), prefetch_stride = divide_up(4 * kUnitBytes, pass_count);
    Floats quads[TokenCount][kLanes / 4];
    for (int quad = 0; quad < kLanes / 4; ++quad, row_data += 4 * stride) {
        Floats accumulators[TokenCount][4] = {};
        const uint8_t* weights = row_data;
        const float* inputs = x;
        do {
            UNROLLED_FOR (int line = 0; line < kCacheLines; ++line) __builtin_prefetch(prefetch_address + 64 * line);
            UNROLLED_FOR (int i = 0; i < kUnit / kLanes; ++i) {
                Floats w[4];
                UNROLLED_FOR (int r = 0; r < 4; ++r) w[r] = dequantize<Type>(weights + r * stride, i);
                UNROLLED_FOR (int t = 0; t < TokenCount; ++t) {
                    const Floats input = load<Floats>(inputs + int64_t{t} * column_count + i * kLanes);
                    UNROLLED_FOR (int r = 0; r < 4; ++r) accumulators[t][r] = fma(w[r], input, accumulators[t][r]);
                }
            }
            weights += kUnitBytes, inputs += kUnit, prefetch_address += prefetch_stride;
        } while (inputs < x + column_count);
        UNROLLED_FOR (int t = 0; t < TokenCount; ++t) quads[t][quad] = reduce_four_vectors(accumulators[t]);
    }
    UNROLLED_FOR (int t = 0; t < TokenCount; ++t) out[t] = reduce_quads(quads[t]);
    return prefetch_address;
}

// The equivalent of gemm_panel_by_token for float x of shape (token_count, column_count).
template <WeightType Type, class Prefetch, class Sink>
void gemm_float(const Matrix& matrix, int start, int stop, const float* x, int token_count, const Prefetch& prefetch,
                const Sink& sink) {
    const int64_t stride = get_row_bytes(Type, matrix.column_count);
    const int pass_count = divide_up(token_count, kFloatTokensPerPass);
    for (int row = start; row < stop; row += kLanes) {
        prefetch(row);
        const uint8_t *const row_data = matrix.data + row * stride,
                             *prefetch_address = row_data + (pass_count > 1 ? kLanes : 4) * stride + kPrefetchBytes;
        for (int pass = 0; pass < pass_count; ++pass) {
            const int token = token_count * pass / pass_count,
                      pass_token_count = token_count * (pass + 1) / pass_count - token;
            Floats accumulators[kFloatTokensPerPass];
            dispatch_constant<kFloatTokensPerPass>(pass_token_count, [&](auto constant) INLINE_LAMBDA {
                prefetch_address = gemm_float_tile<Type, constant()>(row_data, matrix.column_count,
                                                                     x + int64_t{token} * matrix.column_count,
                                                                     accumulators, prefetch_address, pass_count);
            });
            for (int t = 0; t < pass_token_count; ++t) sink(token + t, row, accumulators[t]);
        }
    }
}

// The dot product of one float16 row with x, bit-identical to the result of gemm_float_tile.
INLINE float dot_fp16(const uint16_t* row, const float* x, int column_count) {
    Floats accumulators[kLanes] = {};
    for (int i = 0; i < column_count; i += kLanes)
        accumulators[0] = fma(load_fp16(row + i), load<Floats>(x + i), accumulators[0]);
    return sum_each_vector(accumulators)[0];
}

}  // namespace
}  // namespace audiopy
