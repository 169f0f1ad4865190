// Splits a layer's tokens into groups, and quantizes and packs each group in the layout that its GEMM reads.
#pragma once

#include "kernels/gemm/gemm_block_quantized.h"
#include "kernels/gemm/gemm_int8_narrow.h"
#include "kernels/gemm/gemm_int8_small.h"
#include "kernels/gemm/register_blocking.h"

namespace audiopy {
namespace {

constexpr int kTileTokens = kTileVectors * kLanes;

// Up to this many tokens, ternary weights are faster without a panel.
constexpr int kMaxGemvTokens = kHasInt16Accumulators ? 12 : kLanes * 3 / 4;

// The format in which a GEMM reads the activations.
enum class InputFormat { PerTokenInt8, PerBlockInt8, Float };

constexpr InputFormat get_input_format(WeightType weight_type, int token_count) {
    if (weight_type == WeightType::Int8 || weight_type == WeightType::Ternary) return InputFormat::PerTokenInt8;
    if (token_count < kMinQuantizedRows) return InputFormat::Float;
    return weight_type == WeightType::Int8Rows ? InputFormat::PerTokenInt8
           : has_scale_blocks(weight_type)     ? InputFormat::PerBlockInt8
                                               : InputFormat::Float;
}

// Tokens that are multiplied together: a panel, or a few row-major tokens if `vector_count` is 0.
struct TokenGroup {
    int start, token_count, vector_count;
    bool is_small = false;  // see gemm_int8_small.h
};

INLINE bool has_winograd_offsets(const Matrix& matrix) {
    return kSupportsTranspose && matrix.weight_type == WeightType::Ternary && matrix.row_offsets;
}

// A group is quantized in parts. A part is the tokens of one panel vector, or one row-major token.
INLINE int count_parts(TokenGroup group) { return group.vector_count ? group.vector_count : group.token_count; }

// Splits tokens into panels of nearly equal size. For ternary weights a short remainder stays row-major, which costs
// less than a mostly empty vector. With `uses_winograd`, all tokens stay row-major.
struct TokenPartition {
    int token_count, vector_count, panel_count, group_count;
    bool is_small;

    TokenPartition(int total_token_count, WeightType weight_type, bool uses_winograd = false)
        : token_count(total_token_count),
          is_small(weight_type == WeightType::Int8 && total_token_count <= kMaxSmallGemmTokens) {
        const bool is_ternary = weight_type == WeightType::Ternary;
        vector_count = is_ternary && total_token_count % kLanes <= kLanes / 2 ? total_token_count / kLanes
                                                                              : divide_up(total_token_count, kLanes);
        if (uses_winograd || (is_ternary && total_token_count <= kMaxGemvTokens)) vector_count = 0;
        panel_count = divide_up(vector_count, kTileVectors);
        group_count = panel_count + divide_up(max(0, total_token_count - vector_count * kLanes), kTileTokens);
    }

    TokenGroup operator[](int index) const {
        if (index >= panel_count) {
            const int start = vector_count * kLanes + (index - panel_count) * kTileTokens;
            return {start, min(kTileTokens, token_count - start), 0};
        }
        const int start = static_cast<int>(int64_t{vector_count} * index / panel_count);
        const int stop = static_cast<int>(int64_t{vector_count} * (index + 1) / panel_count);
        return {start * kLanes, min(token_count, stop * kLanes) - start * kLanes, stop - start, is_small};
    }

    int count_max_parts() const {
        return max(panel_count ? kTileVectors : 0, group_count > panel_count ? count_parts((*this)[panel_count]) : 0);
    }
};

struct QuantizedGroup {
    QuantizationParams* params;
    ClippedColumns* clipped;  // per token; points into clipped_storage
    Ints* data;               // a panel, or the output of pack_token
    uint16_t* clipped_storage;

    QuantizedGroup(BumpAllocator& allocator, int column_count)
        : params(allocator.allocate<QuantizationParams>(kTileTokens)),
          clipped(allocator.allocate<ClippedColumns>(kTileTokens)),
          data(allocator.allocate<Ints>(size_t(divide_up(column_count, kScaleBlock)) * kBlockPanelRows * kTileVectors)),
          clipped_storage(
              allocator.allocate<uint16_t>(kSupportsTranspose ? size_t(column_count) * kTileTokens / 2 : 0)) {}
};

struct Staging {
    int8_t* quantized;  // the tokens of one vector, before they are transposed into a panel
    float* rotated;     // one token
};

struct LinearWorkspace {
    QuantizedGroup group;
    Staging staging;

    LinearWorkspace(BumpAllocator& allocator, int column_count)
        : group(allocator, column_count),
          staging{allocator.allocate<int8_t>(size_t(column_count) * kLanes + kVectorBytes),
                  allocator.allocate<float>(column_count)} {}
};

INLINE bool is_narrow(const Matrix& matrix) { return kHasInt16Accumulators && matrix.narrow_offsets; }

// Quantizes the Hadamard transform of norm(x) for `layer`. `rotated` is a workspace for one token.
QuantizationParams quantize_rotated_token(const Linear& layer, const float* x, float* rotated, int8_t* out) {
    const int width = layer.parts[0].column_count;
    if (layer.norm.weight) normalize_row(layer.norm, x, width, rotated);
    transform_hadamard_row(layer.norm.weight ? rotated : x, width, rotated);
    return is_narrow(layer.parts[0]) ? quantize_narrow_token(rotated, width, out)
                                     : quantize_token(rotated, width, {}, out);
}

void quantize_part(const Linear& layer, const Activations& x, TokenGroup group, int part, const QuantizedGroup& out,
                   Staging buffers) {
    int8_t* const staging = buffers.quantized;
    const int column_count = layer.parts[0].column_count;
    const InputFormat format = get_input_format(layer.parts[0].weight_type, x.row_count);
    if (format == InputFormat::Float) return;
    if (format == InputFormat::PerBlockInt8)
        return quantize_blocks(get_row(x, group.start + part * kLanes), min(kLanes, group.token_count - part * kLanes),
                               column_count, layer.parts[0].weight_type, out.data + part, group.vector_count);
    const auto quantize_input_row = [&](int index, int8_t* row) {
        const int token = group.start + index;
        out.params[index] =
            layer.kernel_size > 1
                ? quantize_im2col_row(x, (token + 1) * layer.stride - layer.kernel_size, layer.kernel_size, row)
            : layer.rotates_input ? quantize_rotated_token(layer, get_row(x, token), buffers.rotated, row)
                                  : quantize_token(get_row(x, token), column_count, layer.norm, row);
        out.clipped[index].count = 0;
    };
    if (group.vector_count == 0) {
        const RegisterBlocking blocking(group.token_count);
        quantize_input_row(part, staging);
        if (has_winograd_offsets(layer.parts[0]) && blocking.uses_winograd(part)) {
            QuantizationParams& params = out.params[part];
            out.clipped[part].columns = out.clipped_storage + int64_t{part / 2} * column_count;
            clip_to_126(staging, column_count, params, out.clipped[part]);
            params.sum = static_cast<int32_t>(0u + params.sum + apply_winograd_transform(staging, column_count));
        }
        return blocking.pack_token(staging, part, column_count, reinterpret_cast<int8_t*>(out.data));
    }
    const int vector = part, lane_count = min(kLanes, group.token_count - vector * kLanes);
    for (int lane = 0; lane < lane_count; ++lane)
        quantize_input_row(vector * kLanes + lane, staging + int64_t{lane} * column_count);

    // A convolution's matrix is ordered (channel, tap), but its quantized im2col row is (tap / 4, channel, 4).
    const int run_count = divide_up(layer.kernel_size, 4), quad_count = column_count / 4 / run_count;
    const Ints offset = is_narrow(layer.parts[0])                           ? splat_byte(128)
                        : layer.parts[0].weight_type == WeightType::Ternary ? Ints{}
                                                                            : offset_signed(Ints{});
    for (int run = 0; run < run_count; ++run) {
        for (int quad = 0; quad < quad_count; quad += kLanes) {
            Ints tile[kLanes];
            UNROLLED_FOR (int lane = 0; lane < kLanes; ++lane)
                tile[lane] = load<Ints>(staging + int64_t{min(lane, lane_count - 1)} * column_count +
                                        4 * (run * quad_count + quad));
            transpose(tile);
            UNROLLED_FOR (int i = 0; i < kLanes; ++i) {
                if (quad + i < quad_count)
                    out.data[((quad + i) * run_count + run) * group.vector_count + vector] = tile[i] ^ offset;
            }
        }
    }
    if (group.is_small) split_panel_vector(out.data + vector, group.vector_count, column_count);
}

}  // namespace
}  // namespace audiopy
