// A decoding step of causal attention in one kernel: RoPE, the write to the KV cache, and an online softmax.
#include "launch.cuh"

namespace audiopy {
namespace {

constexpr int kAttentionThreads = 512;
constexpr int kAttentionWarps = kAttentionThreads / WARP_SIZE;
constexpr int kLaneValues = 8;    // elements of a head per lane
constexpr int kKeysInFlight = 4;  // keys that a lane loads per iteration
constexpr float kMinScore = -1e30f;

__device__ inline void unpack_fp16(const uint4& packed, float (&values)[kLaneValues]) {
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) values[i] = __half2float(reinterpret_cast<const half*>(&packed)[i]);
}

// A block computes one query head of one token. Each group of kGroupLanes lanes processes every kGroupCount-th key.
template <int kHeadDim>
__global__ void __launch_bounds__(kAttentionThreads)
    compute_decode_attention(CudaAttention layer, const float* qkv, const int32_t* cache_indices,
                             const int32_t* positions, float* out) {
    constexpr int kGroupLanes = kHeadDim / kLaneValues, kGroupCount = kAttentionThreads / kGroupLanes;
    constexpr int kHalfDim = kHeadDim / 2;
    __shared__ float query[kHeadDim], warp_max_scores[kAttentionWarps], warp_exp_sums[kAttentionWarps];
    __shared__ float warp_outputs[kAttentionWarps][kHeadDim];
    __shared__ __align__(16) half new_key[kHeadDim], new_value[kHeadDim];
    wait_for_inputs();

    const int head = blockIdx.x, row = blockIdx.y, position = positions[row];
    const int heads_per_kv_head = layer.head_count / layer.kv_head_count, kv_width = layer.kv_head_count * kHeadDim;
    const int kv_offset = head / heads_per_kv_head * kHeadDim, query_width = layer.head_count * kHeadDim;
    const int64_t cache_offset = int64_t{cache_indices[row] - position} * kv_width + kv_offset;
    half* keys = static_cast<half*>(layer.keys) + cache_offset;
    half* values = static_cast<half*>(layer.values) + cache_offset;

    if (const int i = threadIdx.x; i < kHeadDim) {
        const float* source = qkv + int64_t{row} * (query_width + 2 * kv_width);
        const float angle = layer.rope_base ? position * powf(layer.rope_base, -float(i % kHalfDim) / kHalfDim) : 0;
        float sine, cosine;
        sincospif(angle * float(M_1_PI), &sine, &cosine);  // unlike the fast sincosf, accurate for large angles
        const auto apply_rope = [&](const float* x) {
            return x[i] * cosine + x[i ^ kHalfDim] * (i < kHalfDim ? -sine : sine);
        };
        query[i] = apply_rope(source + head * kHeadDim) * rsqrtf(kHeadDim);
        new_key[i] = __float2half(apply_rope(source + query_width + kv_offset));
        new_value[i] = __float2half(source[query_width + kv_width + kv_offset + i]);
        if (head % heads_per_kv_head == 0)
            keys[position * kv_width + i] = new_key[i], values[position * kv_width + i] = new_value[i];
    }
    __syncthreads();

    const int group = threadIdx.x / kGroupLanes, offset = threadIdx.x % kGroupLanes * kLaneValues;
    float max_score = kMinScore, exp_sum = 0, accumulators[kLaneValues] = {};
    for (int start_key = 0; start_key <= position; start_key += kKeysInFlight * kGroupCount) {
        uint4 packed_keys[kKeysInFlight], packed_values[kKeysInFlight];
#pragma unroll
        for (int k = 0; k < kKeysInFlight; ++k) {
            // Entry `position` is read from shared memory, since another block may still be writing it to the cache.
            const int index = start_key + k * kGroupCount + group;
            packed_keys[k] =
                *reinterpret_cast<const uint4*>((index < position ? keys + index * kv_width : new_key) + offset);
            packed_values[k] =
                *reinterpret_cast<const uint4*>((index < position ? values + index * kv_width : new_value) + offset);
        }
#pragma unroll
        for (int k = 0; k < kKeysInFlight; ++k) {
            float key[kLaneValues], value[kLaneValues], score = 0;
            unpack_fp16(packed_keys[k], key), unpack_fp16(packed_values[k], value);
#pragma unroll
            for (int i = 0; i < kLaneValues; ++i) score += query[offset + i] * key[i];
            score = warp_reduce_sum<kGroupLanes>(score);
            if (start_key + k * kGroupCount + group > position) continue;
            const float new_max_score = fmaxf(max_score, score);
            const float rescale = expf(max_score - new_max_score), weight = expf(score - new_max_score);
            max_score = new_max_score, exp_sum = exp_sum * rescale + weight;
#pragma unroll
            for (int i = 0; i < kLaneValues; ++i) accumulators[i] = accumulators[i] * rescale + weight * value[i];
        }
    }

    // Reduce the partial softmax results across the groups of each warp, and then across warps.
    const int warp = threadIdx.x / WARP_SIZE;
    const float warp_max_score = warp_reduce_max(max_score), rescale = expf(max_score - warp_max_score);
    const auto reduce_groups = [&](float value) {
        value *= rescale;
#pragma unroll
        for (int lane_mask = kGroupLanes; lane_mask < WARP_SIZE; lane_mask *= 2)
            value += __shfl_xor_sync(kFullWarpMask, value, lane_mask);
        return value;
    };
    exp_sum = reduce_groups(exp_sum);
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) accumulators[i] = reduce_groups(accumulators[i]);
    if (threadIdx.x % WARP_SIZE < kGroupLanes) {
#pragma unroll
        for (int i = 0; i < kLaneValues; ++i) warp_outputs[warp][offset + i] = accumulators[i];
        if (offset == 0) warp_max_scores[warp] = warp_max_score, warp_exp_sums[warp] = exp_sum;
    }
    __syncthreads();
    if (threadIdx.x >= kHeadDim) return;
    float block_max_score = kMinScore, numerator = 0, denominator = 0;
#pragma unroll
    for (int warp_index = 0; warp_index < kAttentionWarps; ++warp_index)
        block_max_score = fmaxf(block_max_score, warp_max_scores[warp_index]);
#pragma unroll
    for (int warp_index = 0; warp_index < kAttentionWarps; ++warp_index) {
        const float weight = expf(warp_max_scores[warp_index] - block_max_score);
        numerator += weight * warp_outputs[warp_index][threadIdx.x], denominator += weight * warp_exp_sums[warp_index];
    }
    out[int64_t{row} * query_width + head * kHeadDim + threadIdx.x] = numerator / denominator;
}

}  // namespace

void launch_op(const CudaAttention& layer, ggml_backend_cuda_context& context, ggml_tensor* out) {
    launch_kernel(layer.head_dim == 64 ? compute_decode_attention<64> : compute_decode_attention<128>,
                  dim3(layer.head_count, out->ne[1]), kAttentionThreads, 0, context.stream(), layer,
                  get_data<const float>(out->src[0]), get_data<const int32_t>(out->src[1]),
                  get_data<const int32_t>(out->src[2]), get_data(out));
}

}  // namespace audiopy
