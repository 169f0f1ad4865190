// Constants and enums that the CPU kernels and the CUDA kernels share.
#pragma once

namespace audiopy {

constexpr int kWidthMultiple = 16;
constexpr int kDepthwiseKernelSize = 7;  // the kernel size of the depthwise convolution
constexpr int kMaxStacked = 3;           // weight matrices in one linear layer

enum class WeightType { Int8 = 1, Int8Rows, Ternary, F32, F16, BF16, Q8_0, Q4_0 };
enum class Activation { None, Relu, Gelu, Silu, SwiGlu };

}  // namespace audiopy
