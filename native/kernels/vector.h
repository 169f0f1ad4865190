// Portable vector helpers on top of the primitives: shuffles, reductions and elementary functions.
#pragma once

#include <type_traits>
#include <utility>

#include "kernels/kernels.h"
#include "kernels/primitives.h"
#include "kernels/workspace.h"

namespace audiopy {
namespace {

constexpr int min(int a, int b) { return a < b ? a : b; }
constexpr int max(int a, int b) { return a > b ? a : b; }
constexpr int divide_up(int a, int b) { return (a + b - 1) / b; }
constexpr int round_up(int a, int multiple) { return divide_up(a, multiple) * multiple; }

// Calls `function` with `value`, which is in 1..MaxValue, as a compile-time constant.
template <int MaxValue, class Function>
INLINE void dispatch_constant(int value, const Function& function) {
    if constexpr (MaxValue > 1) {
        if (value < MaxValue) return dispatch_constant<MaxValue - 1>(value, function);
    }
    function(std::integral_constant<int, MaxValue>{});
}

INLINE const float* get_row(const Activations& x, int index) {
    return index < 0 ? x.history + int64_t{x.history_row_count + index} * x.width : x.data + int64_t{index} * x.width;
}

// Calls function(index, row) for each row of x, on the pool's threads.
template <class Function>
INLINE void for_each_row(const Activations& x, ThreadPool& pool, const Function& function) {
    const int rows_per_task = divide_up(16384, x.width);
    pool.for_each_task(divide_up(x.row_count, rows_per_task), [&](int task, int) {
        for (int row = task * rows_per_task, stop = min(x.row_count, row + rows_per_task); row < stop; ++row)
            function(row, get_row(x, row));
    });
}

INLINE Ints iota(int start) {
    Ints lanes;
    UNROLLED_FOR (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
    return lanes + start;
}

INLINE Floats to_floats(Ints a) { return __builtin_convertvector(a, Floats); }
INLINE Floats abs(Floats a) { return (Floats)((Ints)a & 0x7fffffff); }

// Lane i of the result is lane GetSourceLane(IsSecond, i) of the concatenation of a and b.
template <int (*GetSourceLane)(bool, int), bool IsSecond, class V, int... Lane>
INLINE V shuffle(V a, V b, std::integer_sequence<int, Lane...>) {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, GetSourceLane(IsSecond, Lane)...);
#else
    return __builtin_shuffle(a, b, Ints{GetSourceLane(IsSecond, Lane)...});
#endif
}

constexpr auto kAllLanes = std::make_integer_sequence<int, kLanes>{};

// One stage of a transpose. It interleaves lanes for Distance < 4, and swaps blocks of lanes otherwise. Each is a
// single instruction on every instruction set.
template <int Distance>
constexpr int get_exchange_source_lane(bool is_upper, int lane) {
    if (Distance < 4) return lane / 4 * 4 + lane % 4 / 2 + (is_upper ? 2 : 0) + lane % 2 * kLanes;
    return (lane & ~Distance) + (is_upper ? Distance : 0) + (lane & Distance ? kLanes : 0);
}

template <int Distance, bool IsUpper, class V>
INLINE V exchange_lanes(V a, V b) {
    return shuffle<get_exchange_source_lane<Distance>, IsUpper>(a, b, kAllLanes);
}

template <int Distance = kLanes / 2, class V>
INLINE void transpose(V (&vectors)[kLanes]) {
    UNROLLED_FOR (int i = 0; i < kLanes; ++i) {
        if (i & Distance) continue;
        const V a = vectors[i], b = vectors[i + Distance];
        vectors[i] = exchange_lanes<Distance, false>(a, b);
        vectors[i + Distance] = exchange_lanes<Distance, true>(a, b);
    }
    if constexpr (Distance > 1) transpose<Distance / 2>(vectors);
}

template <int Distance, class V>
INLINE V add_exchanged(V a, V b) {
    return exchange_lanes<Distance, false>(a, b) + exchange_lanes<Distance, true>(a, b);
}

// The horizontal sums of kLanes vectors, one sum per lane, take two stages: reduce_four_vectors combines each four
// vectors into one, and reduce_quads combines those results, overwriting them.
template <class V>
INLINE V reduce_four_vectors(const V* vectors) {
    return add_exchanged<1>(add_exchanged<2>(vectors[0], vectors[2]), add_exchanged<2>(vectors[1], vectors[3]));
}

template <int Distance = kLanes / 2, class V>
INLINE V reduce_quads(V* quads) {
    if constexpr (Distance < 4) {
        return quads[0];
    } else {
        UNROLLED_FOR (int i = 0; i < Distance / 4; ++i)
            quads[i] = add_exchanged<Distance>(quads[i], quads[i + Distance / 4]);
        return reduce_quads<Distance / 2>(quads);
    }
}

template <class V>
INLINE V sum_each_vector(const V (&vectors)[kLanes]) {
    V quads[kLanes / 4];
    UNROLLED_FOR (int i = 0; i < kLanes / 4; ++i) quads[i] = reduce_four_vectors(vectors + 4 * i);
    return reduce_quads(quads);
}

constexpr int get_deinterleave_source_lane(bool is_odd, int lane) { return 2 * lane + is_odd; }

// The even or odd lanes of the concatenation of a and b.
template <bool IsOdd, class V>
INLINE V deinterleave(V a, V b) {
    return shuffle<get_deinterleave_source_lane, IsOdd>(a, b, kAllLanes);
}

template <int Distance = kLanes / 2, class V, class Combine>
INLINE auto reduce_lanes(V a, Combine combine) {
    a = combine(exchange_lanes<Distance, false>(a, a), exchange_lanes<Distance, true>(a, a));
    if constexpr (Distance > 1)
        return reduce_lanes<Distance / 2>(a, combine);
    else
        return a[0];
}

template <class V>
INLINE auto sum_lanes(V a) {
    return reduce_lanes(a, [](V x, V y) INLINE_LAMBDA { return x + y; });
}

INLINE float max_lanes(Floats a) {
    return reduce_lanes(a, [](Floats x, Floats y) INLINE_LAMBDA { return max(x, y); });
}

INLINE Floats compute_inverse_rms(Floats square_sums, int width, float eps) {
    return 1.0f / sqrt(fma(square_sums, splat(1.0f / static_cast<float>(width)), splat(eps)));
}

// e^x to about 2e-7, with x clamped to where the result is a normal number.
INLINE Floats exp(Floats x) {
    x = -max(-max(x, splat(-87.0f)), splat(-88.0f));
    const Ints exponent = round(x * 1.44269504f);
    const Floats n = to_floats(exponent);
    const Floats r = fma(n, splat(2.12194440e-4f), fma(n, splat(-0.693359375f), x));  // ln 2 in two parts
    constexpr float kCoefficients[] = {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f};
    Floats polynomial = splat(1.0f / 720);
    UNROLLED_FOR (float coefficient : kCoefficients) polynomial = fma(polynomial, r, splat(coefficient));
    return polynomial * (Floats)((exponent + 127) << 23);
}

}  // namespace
}  // namespace audiopy
