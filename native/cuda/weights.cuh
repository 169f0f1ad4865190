// Dequantizes weights from their file layouts to float16.
#pragma once

#include "launch.cuh"

namespace audiopy {

// kCudaColumnMultiple consecutive values of a row, as float16 pairs.
union Fp16Block {
    uint4 vectors[4];
    uint32_t words[16];
    __device__ void set_pair(int index, half2 pair) { words[index] = reinterpret_cast<const uint32_t&>(pair); }
};

// Returns two bytes of `word` minus `zero_point`. The float16 with high byte 0x64 and low byte b equals 1024 + b.
template <int kFirstByte>
__device__ inline half2 convert_bytes_to_fp16(uint32_t word, float zero_point) {
    const uint32_t bits = __byte_perm(word, 0x64646464, kFirstByte == 0 ? 0x4140 : 0x4342);
    return __hsub2(reinterpret_cast<const half2&>(bits), __float2half2_rn(1024 + zero_point));
}

// Loads the block of `row` that starts at `column`. For Int8 and Ternary, the caller applies the scale.
template <WeightType kWeightType>
__device__ inline Fp16Block load_weights(const char* row, int column) {
    Fp16Block block;
    if constexpr (kWeightType == WeightType::F16 || kWeightType == WeightType::BF16) {
#pragma unroll
        for (int i = 0; i < 4; ++i) block.vectors[i] = __ldg(reinterpret_cast<const uint4*>(row + 2 * column) + i);
        if constexpr (kWeightType == WeightType::BF16) {
#pragma unroll
            for (int i = 0; i < 16; ++i) {
                const uint32_t word = block.words[i];
                block.set_pair(i, __floats2half2_rn(__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000)));
            }
        }
    } else if constexpr (kWeightType == WeightType::Int8 || kWeightType == WeightType::Ternary) {
        // 32 ternary bytes pack four blocks of 2-bit codes (value + 1), with the first block in the high bits.
        constexpr bool kIsTernary = kWeightType == WeightType::Ternary;
        const uint4* source = reinterpret_cast<const uint4*>(row + (kIsTernary ? column / 128 * 32 : column));
        const uint4 low = __ldg(source), high = __ldg(source + 1);
        const uint32_t words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            const uint32_t bytes = kIsTernary ? words[i] >> (6 - column / 16 % 8) & 0x03030303 : words[i] ^ 0x80808080;
            block.set_pair(2 * i, convert_bytes_to_fp16<0>(bytes, kIsTernary ? 1 : 128));
            block.set_pair(2 * i + 1, convert_bytes_to_fp16<2>(bytes, kIsTernary ? 1 : 128));
        }
    } else {  // Q8_0 or Q4_0: a float16 scale followed by the values, with 2-byte alignment
        constexpr int kWordCount = kWeightType == WeightType::Q8_0 ? 16 : 8;
        const uint16_t* source = reinterpret_cast<const uint16_t*>(row) + column / 32 * (1 + kWordCount);
        const half2 scale = __half2half2(__ushort_as_half(__ldg(source)));
#pragma unroll
        for (int i = 0; i < kWordCount; ++i) {
            const uint32_t word = __ldg(source + 1 + i);
            if constexpr (kWeightType == WeightType::Q8_0) {
                block.set_pair(i, __hmul2(convert_bytes_to_fp16<0>(word ^ 0x8080, 128), scale));
            } else {
                block.set_pair(i, __hmul2(convert_bytes_to_fp16<0>(word & 0x0f0f, 8), scale));
                block.set_pair(i + 8, __hmul2(convert_bytes_to_fp16<0>(word >> 4 & 0x0f0f, 8), scale));
            }
        }
    }
    return block;
}

struct WeightRow {
    const char* data;
    float scale;
    float bias;
};

// `row` indexes the concatenated rows of layer.parts.
__device__ inline WeightRow get_weight_row(const CudaLinear& layer, int row) {
    int index = 0;
    while (row >= layer.parts[index].row_count) row -= layer.parts[index++].row_count;
    const CudaMatrix& part = layer.parts[index];
    return {part.data + int64_t{row} * layer.row_bytes, part.row_scales ? part.row_scales[row] : part.scale,
            part.bias ? part.bias[row] : 0.0f};
}

}  // namespace audiopy
