// Linear layers on tensor cores, with float16 operands and float32 accumulation.
//
// Up to kMaxSkinnyRows input rows, a GEMM is bound by memory bandwidth and launch latency, so one kernel dequantizes
// the weights in registers and fuses the epilogue. Larger inputs use cuBLAS on a temporary float16 copy of the weights.
#include "activations.cuh"
#include "weights.cuh"

namespace audiopy {
namespace {

constexpr int kTileRows = 8;  // input rows per mma instruction
constexpr int kMaxSkinnyRows = 4 * kTileRows;
constexpr int kWarpColumns = 4 * kCudaColumnMultiple;
constexpr int kMaxSharedRows = 2;  // up to this row count, each block converts the input into shared memory
constexpr size_t kMaxSharedBytes = 40 << 10;
constexpr int64_t kMaxPrefetchedBytes = 24 << 20;  // a larger matrix does not stay in the L2 cache
constexpr int kCacheLineBytes = 128;

struct Operands {
    const float* x;
    half* x_fp16;
    float* scales;  // one per row of x_fp16
    const float* residual;
    float* out;
    int row_count;
    int out_width;
};

__global__ void convert_input(const __grid_constant__ CudaLinear layer, Operands operands, int threads_per_row) {
    wait_for_inputs();
    convert_rows_to_fp16(layer.norm, operands.x, layer.column_count, blockIdx.x * (kBlockThreads / threads_per_row),
                         operands.row_count, threads_per_row, operands.x_fp16, operands.scales);
}

// Each lane of a group of four supplies a different block of columns. Both operands use the same column permutation.
__device__ inline void accumulate_mma(float (&accumulators)[4], const Fp16Block& upper, const Fp16Block& lower,
                                      const Fp16Block& x) {
#ifdef AMPERE_MMA_AVAILABLE
#pragma unroll
    for (int i = 0; i < 16; i += 2)
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : "+f"(accumulators[0]), "+f"(accumulators[1]), "+f"(accumulators[2]), "+f"(accumulators[3])
            : "r"(upper.words[i]), "r"(lower.words[i]), "r"(upper.words[i + 1]), "r"(lower.words[i + 1]),
              "r"(x.words[i]), "r"(x.words[i + 1]));
#else
    GGML_UNUSED_VARS(accumulators, upper, lower, x);
    NO_DEVICE_CODE;
#endif
}

// Split-K GEMM: `split_count` warps share a tile of 16 weight rows. For SwiGLU, a tile is 8 gate rows and 8 up rows.
template <WeightType kWeightType, int kTileCount, bool kConvertsInput>
__global__ void __launch_bounds__(kBlockThreads)
    gemm_skinny(const __grid_constant__ CudaLinear layer, Operands operands, int split_count, bool should_prefetch) {
    extern __shared__ uint4 shared_input[];
    __shared__ float shared_scales[kMaxSharedRows];
    __shared__ float4 partials[kBlockWarps][kTileCount][WARP_SIZE];

    const int warp = threadIdx.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE;
    const int group = lane / 4, lane_in_group = lane % 4;
    const int split_index = warp % split_count, tile = (blockIdx.x * kBlockWarps + warp) / split_count;
    const bool is_gated = layer.activation == Activation::SwiGlu;
    const int column = tile * (is_gated ? 8 : 16) + group, width = layer.column_count;
    const bool is_active = column < operands.out_width;
    const WeightRow upper = get_weight_row(layer, is_active ? column : 0);
    const WeightRow lower = get_weight_row(layer, is_active ? column + (is_gated ? operands.out_width : 8) : 0);
    if (should_prefetch) {  // overlaps the previous kernel
        const int stride = 4 * split_count * kCacheLineBytes;
        for (int offset = (4 * split_index + lane_in_group) * kCacheLineBytes; offset < layer.row_bytes;
             offset += stride) {
            asm volatile("prefetch.global.L2 [%0];" ::"l"(upper.data + offset));
            asm volatile("prefetch.global.L2 [%0];" ::"l"(lower.data + offset));
        }
    }
    wait_for_inputs();

    half* x_fp16 = kConvertsInput ? reinterpret_cast<half*>(shared_input) : operands.x_fp16;
    float* scales = kConvertsInput ? shared_scales : operands.scales;
    if constexpr (kConvertsInput) {
        const int threads_per_row = kBlockThreads / operands.row_count;
        convert_rows_to_fp16(layer.norm, operands.x, width, 0, operands.row_count, threads_per_row, x_fp16, scales);
        __syncthreads();
    }

    float accumulators[kTileCount][4] = {};
#pragma unroll 3
    for (int start = split_index * kWarpColumns; start < width; start += split_count * kWarpColumns) {
        const int offset = start + lane_in_group * kCudaColumnMultiple;
        const Fp16Block upper_block = load_weights<kWeightType>(upper.data, offset < width ? offset : 0);
        const Fp16Block lower_block = load_weights<kWeightType>(lower.data, offset < width ? offset : 0);
#pragma unroll
        for (int index = 0; index < kTileCount; ++index) {
            const int row = index * kTileRows + group;
            const bool is_valid = row < operands.row_count && offset < width;
            const uint4* source = reinterpret_cast<const uint4*>(x_fp16 + row * width + offset);
            Fp16Block x;
#pragma unroll
            for (int i = 0; i < 4; ++i) x.vectors[i] = is_valid ? source[i] : make_uint4(0, 0, 0, 0);
            accumulate_mma(accumulators[index], upper_block, lower_block, x);
        }
    }

#pragma unroll
    for (int index = 0; index < kTileCount; ++index)
        partials[warp][index][lane] = {accumulators[index][0], accumulators[index][1], accumulators[index][2],
                                       accumulators[index][3]};
    __syncthreads();
    for (int index = split_index; index < kTileCount && is_active; index += split_count) {
        float4 sum = {};
        for (int warp_index = warp - split_index; warp_index < warp - split_index + split_count; ++warp_index) {
            const float4 partial = partials[warp_index][index][lane];
            sum.x += partial.x, sum.y += partial.y, sum.z += partial.z, sum.w += partial.w;
        }
        const auto store_row = [&](int row, float upper_sum, float lower_sum) {
            if (row >= operands.row_count) return;
            const float upper_value = upper_sum * scales[row] * upper.scale + upper.bias;
            const float lower_value = lower_sum * scales[row] * lower.scale + lower.bias;
            const int64_t out_index = int64_t{row} * operands.out_width + column;
            const float* residual = operands.residual;
            const float residuals[2] = {residual ? residual[out_index] : 0,
                                        residual && !is_gated ? residual[out_index + 8] : 0};
            operands.out[out_index] = apply_activation(layer, upper_value, lower_value, column) + residuals[0];
            if (!is_gated)
                operands.out[out_index + 8] = apply_activation(layer, lower_value, 0, column + 8) + residuals[1];
        };
        store_row(index * kTileRows + 2 * lane_in_group, sum.x, sum.z);
        store_row(index * kTileRows + 2 * lane_in_group + 1, sum.y, sum.w);
    }
}

// Stages the values in shared memory, so that the stores to `out` are coalesced.
template <WeightType kWeightType>
__global__ void dequantize_weights(const __grid_constant__ CudaLinear layer, int weight_row_count, half* out) {
    wait_for_inputs();
    __shared__ uint4 staged[kBlockThreads * 4];
    const int blocks_per_row = layer.column_count / kCudaColumnMultiple;
    const int start = blockIdx.x * kBlockThreads, index = start + threadIdx.x;
    const int block_count = weight_row_count * blocks_per_row;
    if (index < block_count) {
        const char* row = get_weight_row(layer, index / blocks_per_row).data;
        const Fp16Block block = load_weights<kWeightType>(row, index % blocks_per_row * kCudaColumnMultiple);
#pragma unroll
        for (int i = 0; i < 4; ++i) staged[4 * threadIdx.x + i] = block.vectors[i];
    }
    __syncthreads();
    for (int i = threadIdx.x; i < 4 * min(kBlockThreads, block_count - start); i += kBlockThreads)
        reinterpret_cast<uint4*>(out)[4 * int64_t{start} + i] = staged[i];
}

constexpr int kEpilogueRows = 4;

// `accumulators` is the cuBLAS result, and may alias operands.out. A thread computes one column of kEpilogueRows rows.
__global__ void apply_epilogue(const __grid_constant__ CudaLinear layer, Operands operands, const float* accumulators) {
    const unsigned index = blockIdx.x * kBlockThreads + threadIdx.x, width = operands.out_width;
    const int column = index % width, start_row = index / width * kEpilogueRows;
    const bool is_gated = layer.activation == Activation::SwiGlu;
    const WeightRow weight_row = get_weight_row(layer, column);
    const WeightRow up_row = is_gated ? get_weight_row(layer, column + width) : weight_row;
    wait_for_inputs();
    float results[kEpilogueRows];
#pragma unroll
    for (int i = 0; i < kEpilogueRows; ++i) {
        const int64_t row = min(start_row + i, operands.row_count - 1);
        const float* source = accumulators + row * (is_gated ? 2 * width : width) + column;
        const float scale = operands.scales[row];
        const float up_value = is_gated ? source[width] * scale * up_row.scale + up_row.bias : 0;
        results[i] = apply_activation(layer, *source * scale * weight_row.scale + weight_row.bias, up_value, column);
        if (operands.residual) results[i] += operands.residual[row * width + column];
    }
#pragma unroll
    for (int i = 0; i < kEpilogueRows; ++i)
        if (start_row + i < operands.row_count) operands.out[int64_t{start_row + i} * width + column] = results[i];
}

template <WeightType kWeightType, int kTileCount, bool kConvertsInput>
void launch_skinny(const CudaLinear& layer, const Operands& operands, int weight_row_count,
                   ggml_backend_cuda_context& context) {
    const int tile_count = weight_row_count / 16, min_block_count = 2 * ggml_cuda_info().devices[context.device].nsm;
    int split_count = 1;
    while (split_count < kBlockWarps && tile_count * split_count < min_block_count * kBlockWarps &&
           split_count * kWarpColumns < layer.column_count)
        split_count *= 2;
    const size_t shared_bytes = kConvertsInput ? sizeof(half) * operands.row_count * layer.column_count : 0;
    launch_kernel(gemm_skinny<kWeightType, kTileCount, kConvertsInput>, ceil_div(tile_count * split_count, kBlockWarps),
                  kBlockThreads, shared_bytes, context.stream(), layer, operands, split_count,
                  int64_t{weight_row_count} * layer.row_bytes <= kMaxPrefetchedBytes);
}

template <WeightType kWeightType>
void launch_cublas(const CudaLinear& layer, const Operands& operands, int weight_row_count,
                   ggml_backend_cuda_context& context) {
    const int width = layer.column_count;
    ggml_cuda_pool_alloc<half> dequantized(context.pool());
    const void* weights = layer.parts[0].data;
    if (kWeightType != WeightType::F16 || layer.part_count > 1) {
        const int64_t weight_count = int64_t{weight_row_count} * width;
        weights = dequantized.alloc(weight_count);
        launch_kernel(dequantize_weights<kWeightType>, ceil_div(weight_count / kCudaColumnMultiple, kBlockThreads),
                      kBlockThreads, 0, context.stream(), layer, weight_row_count, dequantized.get());
    }
    ggml_cuda_pool_alloc<float> gated_accumulators(context.pool());
    float* accumulators = operands.out;
    if (layer.activation == Activation::SwiGlu)
        accumulators = gated_accumulators.alloc(int64_t{operands.row_count} * weight_row_count);

    const float alpha = 1, beta = 0;
    CUBLAS_CHECK(cublasSetStream(context.cublas_handle(), context.stream()));
    CUBLAS_CHECK(cublasGemmEx(context.cublas_handle(), CUBLAS_OP_T, CUBLAS_OP_N, weight_row_count, operands.row_count,
                              width, &alpha, weights, CUDA_R_16F, width, operands.x_fp16, CUDA_R_16F, width, &beta,
                              accumulators, CUDA_R_32F, weight_row_count, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    const int64_t thread_count = int64_t{ceil_div(operands.row_count, kEpilogueRows)} * operands.out_width;
    launch_kernel(apply_epilogue, ceil_div(thread_count, kBlockThreads), kBlockThreads, 0, context.stream(), layer,
                  operands, static_cast<const float*>(accumulators));
}

template <WeightType kWeightType>
void launch_linear(const CudaLinear& layer, Operands operands, ggml_backend_cuda_context& context) {
    const int row_count = operands.row_count, width = layer.column_count;
    const int weight_row_count = operands.out_width * (layer.activation == Activation::SwiGlu ? 2 : 1);
    if (row_count <= kMaxSharedRows && sizeof(half) * row_count * width <= kMaxSharedBytes)
        return launch_skinny<kWeightType, 1, true>(layer, operands, weight_row_count, context);

    ggml_cuda_pool_alloc<half> x_fp16(context.pool(), int64_t{row_count} * width);
    ggml_cuda_pool_alloc<float> scales(context.pool(), row_count);
    operands.x_fp16 = x_fp16.get(), operands.scales = scales.get();
    int threads_per_row = 2;
    while (threads_per_row < kBlockThreads && 16 * threads_per_row < width) threads_per_row *= 2;
    launch_kernel(convert_input, ceil_div(row_count, kBlockThreads / threads_per_row), kBlockThreads, 0,
                  context.stream(), layer, operands, threads_per_row);
    const auto launch_gemm = row_count <= kTileRows        ? launch_skinny<kWeightType, 1, false>
                             : row_count <= 2 * kTileRows  ? launch_skinny<kWeightType, 2, false>
                             : row_count <= kMaxSkinnyRows ? launch_skinny<kWeightType, 4, false>
                                                           : launch_cublas<kWeightType>;
    launch_gemm(layer, operands, weight_row_count, context);
}

}  // namespace

void launch_op(const CudaLinear& layer, ggml_backend_cuda_context& context, ggml_tensor* out) {
    const Operands operands{get_data(out->src[0]),       nullptr,       nullptr,
                            get_data(out->src[1]),       get_data(out), static_cast<int>(out->ne[1]),
                            static_cast<int>(out->ne[0])};
    switch (layer.weight_type) {
        case WeightType::Int8:
        case WeightType::Int8Rows:
            return launch_linear<WeightType::Int8>(layer, operands, context);
        case WeightType::Ternary:
            return launch_linear<WeightType::Ternary>(layer, operands, context);
        case WeightType::F16:
            return launch_linear<WeightType::F16>(layer, operands, context);
        case WeightType::BF16:
            return launch_linear<WeightType::BF16>(layer, operands, context);
        case WeightType::Q8_0:
            return launch_linear<WeightType::Q8_0>(layer, operands, context);
        case WeightType::Q4_0:
            return launch_linear<WeightType::Q4_0>(layer, operands, context);
        case WeightType::F32:
            GGML_ABORT("cuda_linear rejects F32 weights");
    }
}

}  // namespace audiopy
