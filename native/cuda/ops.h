// Parameters of the CUDA kernels. All pointers are to device memory, and the Python caller has validated all shapes.
//
// ggml's CUDA backend has no custom op. The build replaces its SGD optimizer step, which inference never uses, with
// dispatch.cu. A node of that op holds a pointer to a CudaOp, so ggml schedules it and captures it in CUDA graphs.
#pragma once

#include <ggml.h>

#include <variant>

#include "../kernels/types.h"

namespace audiopy {

constexpr ggml_op kCudaCarrierOp = GGML_OP_OPT_STEP_SGD;
constexpr int kCudaColumnMultiple = 32;

struct CudaMatrix {
    const char* data;  // in the model file's layout
    int row_count;     // a multiple of kWidthMultiple
    float scale;
    const float* row_scales;  // replaces `scale` unless null
    const float* bias;        // may be null
};

// RMS norm or, with a bias, layer norm. A null weight means no norm.
struct CudaNorm {
    const float* weight;
    const float* bias;
    float eps;
};

// residual + gain * activation(parts(norm(x))). Sources: x, and the residual or null.
struct CudaLinear {
    CudaMatrix parts[kMaxStacked];
    int part_count;
    WeightType weight_type;
    int column_count;
    int row_bytes;
    CudaNorm norm;
    Activation activation;
    const float* gain;  // may be null
};

// x + bias + depthwise(rms(x)), which also updates the convolution state `history`. Source: x.
struct CudaDepthwiseConv {
    const float* weights;  // (kDepthwiseKernelSize, width)
    const float* bias;
    float* history;  // (kDepthwiseKernelSize - 1, width)
    float eps;
};

// One decoding step of causal attention, with one token per sequence. Sources: qkv, KV cache indices, positions.
struct CudaAttention {
    void* keys;  // float16 (cache entries, kv_head_count * head_dim)
    void* values;
    int head_count;
    int kv_head_count;
    int head_dim;     // 64 or 128
    float rope_base;  // 0 disables RoPE
};

using CudaOp = std::variant<CudaLinear, CudaDepthwiseConv, CudaAttention>;

}  // namespace audiopy
