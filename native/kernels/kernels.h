// The kernels' parameter types, and the function table that each instruction set provides.
// Activations are float32 (row_count, width). Widths are multiples of 16, and Python has validated all shapes. In GEMM
// code a row of activations is called a token, and "row" means a row of the weight matrix.
#pragma once

#include <cstdint>

#include "kernels/types.h"
#include "runtime/file_rows.h"
#include "runtime/thread_pool.h"

namespace audiopy {

constexpr int kMaxHeadDim = 256;
constexpr int kCacheBlock = 16;  // positions whose keys are interleaved in the KV cache
constexpr int kKeyBlock = 64;    // keys whose attention weights share one quantization scale
// With fewer activation rows, GEMMs on Int8Rows, Q8_0 and Q4_0 weights are bound by reading the weights, so they use
// float arithmetic. From this row count on, they quantize the activations.
constexpr int kMinQuantizedRows = 12;
constexpr int kHadamardSize = 64;
// The limits of a narrow Int8Rows matrix. See gemm/gemm_int8_narrow.h.
constexpr int kNarrowBlock = 128, kMaxNarrowWeight = 64, kMaxNarrowWeightNorm = 160;
constexpr int kMaxDirectConvTaps = 64;

// A row-major weight matrix, as the model file stores it.
struct Matrix {
    const uint8_t* data;
    WeightType weight_type;
    int row_count, column_count;
    float scale;                 // of the whole matrix
    const int32_t* row_offsets;  // Int8, Int8Rows: -128 * each row's sum. Ternary: Winograd offsets or null.
    const float* row_scales;     // Int8Rows only
    const float* bias;           // may be null
    const int32_t* narrow_offsets = nullptr;  // (row_count, column_count / kNarrowBlock), if the matrix is narrow
};

struct Norm {
    const float* weight;  // null for no norm
    float eps;
    const float* bias;  // null for an RMS norm; a layer norm has one
};

// A matrix of activations. In a stream, rows with a negative index come from `history`.
struct Activations {
    const float* data;
    int row_count, width;
    const float* history;
    int history_row_count;
};

// residual + gain * activation(norm(x) @ parts), with the parts' outputs concatenated. SwiGlu takes two parts, gate and
// up. With kernel_size > 1 it is a causal convolution by an (out, in, kernel_size) matrix. `norm` requires
// InputFormat::PerTokenInt8, and kernel_size > 1 requires Int8 weights.
struct Linear {
    Matrix parts[kMaxStacked];
    int part_count;
    Norm norm;
    Activation activation;
    const float* gain;  // may be null
    int kernel_size, stride;
    bool rotates_input = false;  // by the Hadamard transform, after the norm; requires InputFormat::PerTokenInt8
};

// A causal convolution of a one-channel signal, in float. `weights` is (kernel_size, channel_count).
struct Filterbank {
    const float *weights, *bias;
    int kernel_size, channel_count;
};

// x + depthwise(rms(x)). `weights` is (kDepthwiseKernelSize, width), with all per-channel factors folded in.
struct DepthwiseConv {
    const float *weights, *bias;
    float eps;
};

// A (height, width, channel_count) array.
struct Image {
    const float* data;
    int height, width, channel_count;
};

// A convolution's geometry along one axis. It has `padding` zeros on each side.
struct ConvAxis {
    int kernel_size, stride, padding;

    [[gnu::always_inline]] int get_output_size(int input_size) const {
        return (input_size + 2 * padding - kernel_size + stride) / stride;
    }
};

// A convolution that is depthwise or has one input channel. `weights` is (kernel rows, kernel columns, channel_count).
struct DirectConv {
    const float *weights, *bias;
    ConvAxis rows, columns;
    int channel_count;
    Activation activation;
};

// y = depthwise_conv(x), then y + gain * down(activation(up(norm(y)))).
struct ConvNextBlock {
    DepthwiseConv depthwise_conv;
    Norm norm;
    Matrix up, down;
    Activation activation;
    const float* gain;
};

// x + down(gelu(up(norm(x)))), for Int8Rows weights with biases and at least kMinQuantizedRows rows.
struct FeedForward {
    Norm norm;
    Matrix up, down;
};

// Causal attention with rotary positions over one layer's float16 cache.
struct Attention {
    int head_count, kv_head_count, head_dim;
    int64_t block_stride;     // from one block of kCacheBlock cells to the next
    uint16_t* keys;           // (head_dim, kCacheBlock) for each head of a block
    uint16_t* values;         // (kCacheBlock, head_dim), after each head's keys
    const float* rope_table;  // (positions, head_dim): cosines, then sines
};

// Self-attention with relative positions. Each bias is (head_count, head_dim), and is added to the queries.
struct RelativeAttention {
    int head_count, head_dim;
    const float *content_bias, *position_bias;
};

// The keys and values of one whole sequence per slot, as int8 if `is_quantized` and otherwise as float16.
struct CrossAttentionCache {
    int head_count, head_dim, length;
    bool is_quantized;
    int slot_count;
    std::byte* data;  // (slot_count, head_count, get_head_bytes()), aligned to a cache line

    // Always inlined, so that the linker cannot select a copy that was compiled for a wider instruction set.
    [[gnu::always_inline]] int get_padded_length() const { return (length + kKeyBlock - 1) / kKeyBlock * kKeyBlock; }
    [[gnu::always_inline]] int64_t get_matrix_bytes() const {
        return int64_t{get_padded_length()} * head_dim * (is_quantized ? 1 : 2);
    }
    [[gnu::always_inline]] int64_t get_head_bytes() const {
        return 2 * get_matrix_bytes() + 4 * (3 * get_padded_length() + 2 * head_dim);
    }
};

// Two bits for each weight, packed like ternary weights.
struct BitPlane {
    uint8_t* codes;
    float *scales, *margins;  // per row; the coarse plane's are for it alone, the fine plane's for both planes
};

// A 4-bit copy of a float16 LM head, with the data that bounds its error. See lm_head/quantized_lm_head.h.
struct QuantizedLmHead {
    BitPlane coarse, fine;  // the high and the low two bits of each code
    const float* center;    // subtracted from every row before quantization
    int row_count, column_count;
    const int32_t* winograd_offsets;  // of the coarse codes; may be null
};

struct Kernels {
    void (*compute_row_offsets)(const int8_t* data, int row_count, int column_count, int32_t* offsets, ThreadPool&);
    // Null on processors where Winograd's identity gains nothing. GEMMs use it for every matrix that has these offsets.
    // See gemm/winograd.h.
    void (*compute_winograd_offsets)(const uint8_t* codes, int row_count, int column_count, int32_t* offsets,
                                     ThreadPool&);
    // Null on processors without 16-bit accumulators. Returns false if the matrix is not narrow. A layer that rotates
    // its input uses the narrow GEMM if it has these offsets, which all of its parts or none must have.
    bool (*compute_narrow_offsets)(const int8_t* data, int row_count, int column_count, int32_t* offsets, ThreadPool&);
    void (*linear)(const Linear&, const Activations& x, const float* residual, float* out, ThreadPool&);
    void (*convolution)(const Linear&, const Activations& x, float* out, ThreadPool&);
    void (*normalize)(const Norm&, const Activations& x, float* out, ThreadPool&);
    void (*filterbank)(const Filterbank&, const Activations& x, float* out, ThreadPool&);
    void (*depthwise_conv)(const DepthwiseConv&, const Activations& x, float* out, ThreadPool&);
    void (*convnext_block)(const ConvNextBlock&, const Activations& x, float* out, ThreadPool&);
    void (*feed_forward)(const FeedForward&, const Activations& x, float* out, ThreadPool&);
    // Row i has position positions[i] in its sequence, which occupies the cells up to cells[i].
    void (*attention)(const Attention&, const Activations& qkv, const int32_t* cells, const int32_t* positions,
                      float* out, ThreadPool&);
    // A row of qkv is the concatenated queries, keys and values. The cache's only slot is used as a workspace.
    void (*full_attention)(const CrossAttentionCache&, const Activations& qkv, float* out, ThreadPool&);
    void (*store_cross_kv)(const CrossAttentionCache&, int slot, const Activations& kv, ThreadPool&);
    // Row i attends to the sequence in slots[i].
    void (*cross_attention)(const CrossAttentionCache&, const Activations& queries, const int32_t* slots, float* out,
                            ThreadPool&);
    // One head's scores before the softmax, up to a constant for each row.
    void (*cross_attention_scores)(const CrossAttentionCache&, int head, const Activations& queries,
                                   const int32_t* slots, float* out, ThreadPool&);
    void (*quantize_lm_head)(const uint16_t* matrix, const QuantizedLmHead&, ThreadPool&);
    // For each token of x, the index of the row of `fp16_rows` with the largest logit. Returns false if a read failed.
    bool (*argmax_rows)(const QuantizedLmHead&, const FileRows& fp16_rows, const Activations& x, int32_t* out,
                        ThreadPool&);
    // The rows of `positions` are the keys of descending query-minus-key offsets, with offset 0 in the middle.
    void (*relative_attention)(const RelativeAttention&, const Activations& qkv, const Activations& positions,
                               float* out, ThreadPool&);
    // layer(stem(x)), where `stem` may be null. The rows after the last of x, and of the stem's output, are zeros.
    void (*direct_conv)(const DirectConv* stem, const DirectConv& layer, const Image& x, int output_height, float* out,
                        ThreadPool&);
    void (*glu)(const Activations& x, float* out, ThreadPool&);
    // A row of `gates` is the input, forget, cell and output gates. `out` takes all hidden states, then all cells.
    void (*lstm_cell)(const Activations& gates, const float* cells, float* out, ThreadPool&);
    void (*hadamard_transform)(const Activations& x, float* out, ThreadPool&);
};

struct InstructionSet {
    const char* name;
    const Kernels* kernels;
};

// The instruction sets that this build contains and this processor supports, fastest first. A null name ends the list.
const InstructionSet* list_supported_instruction_sets();

}  // namespace audiopy
