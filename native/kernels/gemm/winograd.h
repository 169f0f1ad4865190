// Dot products of packed codes with half the multiplications, for processors whose adders are idle during a GEMM.
//
// Winograd's identity is (x + d)(y + c) = xc + yd + xy + cd. The term xy depends only on the token and cd only on the
// row, so each is summed once. Two additions then replace one multiplication. Applying the identity to every second
// token keeps both the adders and the multipliers busy. The columns of x and y are 32 apart, and the results stay
// exact.
#pragma once

#include "kernels/gemm/gemm_int8.h"
#include "kernels/quantize.h"

namespace audiopy {
namespace {

constexpr bool kSupportsTranspose = kVectorBytes == 64;  // only gemm_ternary_transposed.h applies the identity

constexpr bool is_winograd_token(int token) { return token % 2 == 1; }

// With these added, x + code fits an unsigned byte and y + code a signed one, for values from -127 to 128 - code.
constexpr int kFirstOffset = 127, kSecondOffset = -1;

typedef uint8_t UnsignedBytes __attribute__((vector_size(kVectorBytes), may_alias));

INLINE Ints add_bytes(Ints a, Ints b) { return (Ints)((UnsignedBytes)a + (UnsignedBytes)b); }
INLINE Ints splat_byte(uint8_t value) { return (Ints)(value + UnsignedBytes{}); }

// x and y are a Winograd token's values in two paired columns, and c and d are the codes of those columns.
INLINE Ints dot_winograd(Ints accumulators, Ints x, Ints y, Ints c, Ints d) {
    return dot(accumulators, add_bytes(x, d), add_bytes(y, c));
}

// The columns of a Winograd token whose value was clipped from 127 to 126.
struct ClippedColumns {
    int count;
    uint16_t* columns;
};

// The amount that clipping removed from the accumulators of the kLanes rows from `row`.
__attribute__((noinline)) Ints compute_clipping_correction(const ClippedColumns& clipped, const Matrix& matrix,
                                                           int row) {
    const int64_t stride = matrix.column_count / 4;
    Ints accumulators{};
    for (int index = 0; index < clipped.count; ++index) {
        const int column = clipped.columns[index];
        const uint8_t* codes = matrix.data + row * stride + column / kCodeBlock * kBlockBytes + column % kRunCodes;
        Ints bytes;
        UNROLLED_FOR (int lane = 0; lane < kLanes; ++lane) bytes[lane] = codes[lane * stride];
        accumulators += (bytes >> (6 - column / kRunCodes % 4 * 2) & 3) - 1;
    }
    return accumulators;
}

// Removes the value 127 from the quantized token x, so that adding a ternary code cannot overflow. It negates the token
// and `params`, then clips any remaining 127 to 126 and records the column in `clipped`.
void clip_to_126(int8_t* x, int column_count, QuantizationParams& params, ClippedColumns& clipped) {
    if (!std::memchr(x, 127, column_count)) return;
    // Few tokens contain both 127 and -127, so negation usually leaves nothing to clip.
    for (int i = 0; i < column_count; i += kVectorBytes) store(x + i, -load<UnsignedBytes>(x + i));
    for (int8_t* match = x; (match = static_cast<int8_t*>(std::memchr(match, 127, x + column_count - match)));)
        --*match, clipped.columns[clipped.count++] = static_cast<uint16_t>(match - x);
    params = {-params.scale, static_cast<int32_t>(0u - params.sum - clipped.count)};
}

// Rewrites the quantized token x for dot_winograd, and returns the sum of its xy terms.
int32_t apply_winograd_transform(int8_t* x, int column_count) {
    Ints accumulators{};
    for (int i = 0; i < column_count; i += 2 * kRunCodes) {
        const uint8_t* runs = reinterpret_cast<const uint8_t*>(x + i);
        const Ints first = add_bytes((Ints)load_repeating_32_bytes(runs), splat_byte(kFirstOffset)),
                   second = add_bytes((Ints)load_repeating_32_bytes(runs + kRunCodes), splat_byte(kSecondOffset));
        accumulators = dot(accumulators, first, second);
        store(x + i, exchange_lanes<kLanes / 2, false>(first, second));
    }
    return sum_lanes(accumulators) / 2;
}

// The negated sum of a row's cd terms and of the terms that kFirstOffset and kSecondOffset add.
int32_t compute_winograd_offset(const uint8_t* codes, int column_count) {
    Ints accumulators{};
    for (const uint8_t* end = codes + column_count / 4; codes < end; codes += kBlockBytes) {
        __builtin_prefetch(codes + kPrefetchBytes);
        const Ints low = unpack_codes(codes, 0), high = unpack_codes(codes, 1);
        accumulators =
            dot_winograd(accumulators, splat_byte(kFirstOffset), splat_byte(kSecondOffset),
                         exchange_lanes<kLanes / 2, false>(low, high), exchange_lanes<kLanes / 2, true>(low, high));
    }
    return column_count / 2 * kFirstOffset * kSecondOffset - sum_lanes(accumulators);
}

[[maybe_unused]] void compute_winograd_offsets(const uint8_t* codes, int row_count, int column_count, int32_t* offsets,
                                               ThreadPool& pool) {
    pool.for_each_task(row_count / kWidthMultiple, [&](int task, int) {
        for (int row = task * kWidthMultiple; row < (task + 1) * kWidthMultiple; ++row)
            offsets[row] = compute_winograd_offset(codes + int64_t{row} * column_count / 4, column_count);
    });
}

}  // namespace
}  // namespace audiopy
