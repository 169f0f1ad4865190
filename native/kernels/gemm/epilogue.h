// The GEMM epilogue: scale, bias, activation, gain and residual, in one pass.
#pragma once

#include "kernels/vector.h"

namespace audiopy {
namespace {

// x * P(N(0, 1) < x), by formula 7.1.26 of Abramowitz and Stegun, which is accurate to 1.5e-7.
INLINE Floats gelu(Floats x) {
    const Floats magnitude = abs(x), t = 1.0f / fma(magnitude, splat(0.3275911f * 0.70710678f), splat(1.0f));
    constexpr float kCoefficients[] = {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f};
    Floats polynomial = splat(0.5f * 1.061405429f);
    UNROLLED_FOR (float coefficient : kCoefficients) polynomial = fma(polynomial, t, splat(0.5f * coefficient));
    // Clamping the exponent at -40 avoids subnormal values in the tail, which are slow.
    return fma(polynomial * t * -magnitude, exp(max(x * x * -0.5f, splat(-40.0f))), max(x, Floats{}));
}

INLINE Floats apply_activation(Floats y, Activation activation) {
    if (activation == Activation::Relu) y = max(y, Floats{});
    if (activation == Activation::Gelu) y = gelu(y);
    if (activation == Activation::Silu) y = y / (1.0f + exp(-y));
    return y;
}

struct Epilogue {
    float scale;
    const float *bias, *gain, *residual;
    float* out;
    int64_t width;
    Activation activation;
    bool is_multiplicative;  // multiplies the result by the current contents of `out`

    // `token_scale` converts the token's accumulators to real values.
    INLINE void operator()(int token, int row, Floats accumulators, float token_scale) const {
        const int64_t offset = token * width + row;
        Floats y = fma(accumulators, splat(token_scale * scale), bias ? load<Floats>(bias + row) : Floats{});
        y = apply_activation(y, activation);
        if (is_multiplicative) y *= load<Floats>(out + offset);
        if (gain) y *= load<Floats>(gain + row);
        if (residual) y += load<Floats>(residual + offset);
        store(out + offset, y);
    }

    // Calls `function` with a copy of this epilogue. For the gate and up projections of SwiGlu the copy's fields are
    // constants, so the compiler removes the unused branches.
    template <class Function>
    INLINE void specialize(const Function& function) const {
        const bool has_no_operands = !bias && !gain && !residual;
        if (has_no_operands && activation == Activation::Silu && !is_multiplicative)
            function(Epilogue{scale, nullptr, nullptr, nullptr, out, width, Activation::Silu, false});
        else if (has_no_operands && activation == Activation::None && is_multiplicative)
            function(Epilogue{scale, nullptr, nullptr, nullptr, out, width, Activation::None, true});
        else
            function(*this);
    }
};

}  // namespace
}  // namespace audiopy
