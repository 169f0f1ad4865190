// Quantizes a float16 LM head to 4 bits, stored as two planes of 2-bit codes.
//
// Each row is centered and multiplied by a randomized Hadamard rotation first. Its values are then approximately normal
// whatever its outliers were, and its quantization error has a random direction relative to any input. The result is
// cached on disk, so a change here needs a new layout number in tensor_cache.py.
#pragma once

#include "kernels/gemm/gemm_int8.h"

namespace audiopy {
namespace {

constexpr float kCodesPerDeviation = 3.5f;  // between the optima for normal values at 2 bits (4.0) and 4 bits (3.0)
constexpr float kZeroPoint = 1.5f;          // of one plane
constexpr float kMarginDeviations = 6.0f;   // an error exceeds this with a probability of about 1e-9
constexpr float kInputError = 0.02f;        // relative; bounds the quantization error of a rotated input

INLINE Floats flip_signs(Floats values, int start) {
    const Words hash = (Words)iota(start) * 0x9e3779b1u;
    return (Floats)((Words)values ^ ((hash ^ hash >> 15) * 0x85ebca6bu & 0x80000000u));
}

// A fixed rotation that is identical on every instruction set. It has two iterations of random sign flips followed by
// enough butterfly stages to mix each value with all others. One iteration would map an outlier to values of equal
// magnitude. `values` must have a capacity of 2 * value_count.
void apply_hadamard_rotation(float* values, int value_count) {
    int stage_count = 0;
    while (1 << stage_count < value_count) ++stage_count;
    float *source = values, *destination = values + value_count;
    for (int iteration = 0; iteration < 2; ++iteration) {
        const float normalization = iteration ? 1.0f : 1.0f / static_cast<float>(1 << stage_count);
        for (int i = 0; i < value_count; i += kLanes)
            store(source + i, flip_signs(load<Floats>(source + i), iteration * value_count + i) * normalization);
        for (int stage = 0; stage < stage_count; ++stage) {
            for (int i = 0; i < value_count / 2; i += kLanes) {
                const Floats a = load<Floats>(source + 2 * i), b = load<Floats>(source + 2 * i + kLanes);
                const Floats even = deinterleave<false>(a, b), odd = deinterleave<true>(a, b);
                store(destination + i, even + odd), store(destination + value_count / 2 + i, even - odd);
            }
            float* const written = destination;
            destination = source, source = written;
        }
    }
}

INLINE float dot_floats(const float* a, const float* b, int value_count) {
    Floats accumulators[4] = {};
    for (int i = 0; i < value_count; i += 4 * kLanes) {
        UNROLLED_FOR (int k = 0; k < 4; ++k)
            accumulators[k] = fma(load<Floats>(a + i + k * kLanes), load<Floats>(b + i + k * kLanes), accumulators[k]);
    }
    return sum_lanes(accumulators[0] + accumulators[1] + accumulators[2] + accumulators[3]);
}

// The sums from which a row's scale and error margin are fitted to its quantization levels.
struct ScaleFit {
    Floats level_squares{}, cross_terms{};

    INLINE void add_sample(Floats level, Floats value) {
        level_squares = fma(level, level, level_squares), cross_terms = fma(level, value, cross_terms);
    }

    // The scale makes the error orthogonal to the row. An input that is correlated with the row, as it is for the
    // argmax row, then gets an unbiased estimate.
    void store_scale_and_margin(const BitPlane& plane, int row, int column_count, float square_sum) const {
        const float cross_sum = sum_lanes(cross_terms), scale = cross_sum > 0 ? square_sum / cross_sum : 0.0f;
        const float squared_error =
            scale * scale * sum_lanes(level_squares) - square_sum + kInputError * kInputError * square_sum;
        plane.scales[row] = scale;
        plane.margins[row] = kMarginDeviations * __builtin_sqrtf(squared_error / static_cast<float>(column_count - 1));
    }
};

void quantize_lm_head_row(const uint16_t* weights, const QuantizedLmHead& lm_head, int row, float* values) {
    const int column_count = lm_head.column_count;
    for (int i = 0; i < column_count; i += kLanes) {
        __builtin_prefetch(weights + 2 * column_count + i);
        store(values + i, load_fp16(weights + i) - load<Floats>(lm_head.center + i));
    }
    apply_hadamard_rotation(values, column_count);
    const float square_sum = dot_floats(values, values, column_count);
    const Floats inverse_scale =
        splat(square_sum > 0 ? kCodesPerDeviation * __builtin_sqrtf(column_count / square_sum) : 0.0f);
    ScaleFit coarse, fine;
    for (int block = 0; block < column_count; block += kCodeBlock) {
        UNROLLED_FOR (int i = 0; i < kRunCodes; i += kLanes) {
            Words high_bits{}, low_bits{};
            UNROLLED_FOR (int run = 0; run < kCodeBlock; run += kRunCodes) {
                const Floats value = load<Floats>(values + block + run + i);
                const Ints code =
                    round(-max(-max(fma(value, inverse_scale, splat(5 * kZeroPoint)), Floats{}), splat(-15.0f)));
                coarse.add_sample(to_floats(code >> 2) - kZeroPoint, value);
                fine.add_sample(to_floats(code) - 5 * kZeroPoint, value);
                high_bits = high_bits << 2 | (Words)code >> 2, low_bits = low_bits << 2 | ((Words)code & 3);
            }
            const int64_t offset = (int64_t{row} * column_count + block) / 4 + i;
            store_bytes(reinterpret_cast<int8_t*>(lm_head.coarse.codes) + offset, (Ints)(high_bits << 24) >> 24);
            store_bytes(reinterpret_cast<int8_t*>(lm_head.fine.codes) + offset, (Ints)(low_bits << 24) >> 24);
        }
    }
    coarse.store_scale_and_margin(lm_head.coarse, row, column_count, square_sum);
    fine.store_scale_and_margin(lm_head.fine, row, column_count, square_sum);
}

struct RotationWorkspace {
    float* values;

    RotationWorkspace(BumpAllocator& allocator, int column_count)
        : values(allocator.allocate<float>(2 * size_t(column_count))) {}
};

void quantize_lm_head(const uint16_t* matrix, const QuantizedLmHead& lm_head, ThreadPool& pool) {
    constexpr int kRowsPerTask = 128;
    const auto get_workspace =
        allocate_workspaces<RotationWorkspace>(pool, pool.get_thread_count(), lm_head.column_count);
    pool.for_each_task(divide_up(lm_head.row_count, kRowsPerTask), [&](int task, int thread) {
        for (int row = task * kRowsPerTask; row < min(lm_head.row_count, (task + 1) * kRowsPerTask); ++row)
            quantize_lm_head_row(matrix + int64_t{row} * lm_head.column_count, lm_head, row,
                                 get_workspace(thread).values);
    });
}

}  // namespace
}  // namespace audiopy
