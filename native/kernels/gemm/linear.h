// Linear layers and strided convolutions: selects the GEMM kernel and partitions the work among threads.
#pragma once

#include "kernels/gemm/epilogue.h"
#include "kernels/gemm/packing.h"

namespace audiopy {
namespace {

// Prefetches the epilogue's operands. Their stride between tokens is too large for hardware prefetchers.
INLINE void prefetch_output(const Epilogue& epilogue, TokenGroup group, int row) {
    if (row * sizeof(float) % 64) return;
    if (epilogue.bias) __builtin_prefetch(epilogue.bias + row);
    for (int token = group.start; token < group.start + group.token_count; ++token) {
        __builtin_prefetch(epilogue.out + token * epilogue.width + row, 1);
        if (epilogue.residual) __builtin_prefetch(epilogue.residual + token * epilogue.width + row);
    }
}

INLINE void gemm_ternary(const Matrix& matrix, int start, int stop, TokenGroup group, const QuantizedGroup quantized,
                         const Epilogue epilogue) {
    const auto prefetch = [&](int row, int tile_count = 1) INLINE_LAMBDA {
        for (int tile = 0; tile < tile_count; ++tile) prefetch_output(epilogue, group, row + tile * kLanes);
    };
    const auto sink = [&](int token, int row, int tile_count, Ints* accumulators) INLINE_LAMBDA {
        if (kSupportsTranspose && __builtin_expect(quantized.clipped[token].count, 0)) {
            for (int tile = 0; tile < tile_count; ++tile)
                accumulators[tile] +=
                    compute_clipping_correction(quantized.clipped[token], matrix, row + tile * kLanes);
        }
        const QuantizationParams params = quantized.params[token];
        for (int tile = 0; tile < tile_count; ++tile)
            epilogue(group.start + token, row + tile * kLanes, to_floats(accumulators[tile] - params.sum),
                     params.scale);
    };
    if (group.vector_count == 0)
        return gemm_ternary_passes(matrix, start, stop, reinterpret_cast<const int8_t*>(quantized.data),
                                   group.token_count, prefetch, sink);
    dispatch_constant<kTileVectors>(group.vector_count, [&](auto vector_count) INLINE_LAMBDA {
        gemm_panel_by_token<Operands::CodesBySigned, vector_count()>(
            matrix, start, stop, quantized.data, group.token_count, prefetch,
            [&](int token, int row, Ints accumulators) INLINE_LAMBDA { sink(token, row, 1, &accumulators); });
    });
}

INLINE void gemm_narrow(const Matrix& matrix, int start, int stop, TokenGroup group, const QuantizedGroup quantized,
                        const Epilogue epilogue) {
    dispatch_constant<kTileVectors>(group.vector_count, [&](auto vector_count) INLINE_LAMBDA {
        for (int row = start; row < stop; row += kLanes) {
            prefetch_output(epilogue, group, row);
            Ints accumulators[vector_count()][kLanes];
            gemm_narrow_tile(matrix, row, quantized.data, accumulators);
            const Floats row_scales = load<Floats>(matrix.row_scales + row);
            emit_by_token(accumulators, row, group.token_count, [&](int token, int, Ints sums) INLINE_LAMBDA {
                epilogue(group.start + token, row, to_floats(sums) * row_scales, quantized.params[token].scale);
            });
        }
    });
}

void gemm_group(const Matrix& matrix, int start, int stop, TokenGroup group, const Activations& x,
                const QuantizedGroup& quantized, const Epilogue epilogue) {
    if (matrix.weight_type == WeightType::Ternary)
        return epilogue.specialize([&](const Epilogue specialized) INLINE_LAMBDA {
            gemm_ternary(matrix, start, stop, group, quantized, specialized);
        });
    if constexpr (kHasInt16Accumulators) {
        if (is_narrow(matrix))
            return epilogue.specialize([&](const Epilogue specialized) INLINE_LAMBDA {
                gemm_narrow(matrix, start, stop, group, quantized, specialized);
            });
    }
    const QuantizationParams* const params = quantized.params;
    const Ints* const panel = quantized.data;
    const auto prefetch = [&](int row) INLINE_LAMBDA { prefetch_output(epilogue, group, row); };
    dispatch_constant<static_cast<int>(WeightType::Q4_0)>(static_cast<int>(matrix.weight_type), [&](auto type_index) {
        constexpr auto kType = static_cast<WeightType>(type_index());
        const auto apply_row_scales = [row_scales = matrix.row_scales](int row, Floats accumulators) INLINE_LAMBDA {
            return kType == WeightType::Int8Rows ? accumulators * load<Floats>(row_scales + row) : accumulators;
        };
        const auto store_int_results = [&](int token, int row, Ints accumulators) INLINE_LAMBDA {
            epilogue(group.start + token, row, apply_row_scales(row, to_floats(accumulators)), params[token].scale);
        };
        const auto store_float_results = [&](int token, int row, Floats accumulators) INLINE_LAMBDA {
            epilogue(group.start + token, row, apply_row_scales(row, accumulators), 1.0f);
        };
        if constexpr (get_input_format(kType, 1) == InputFormat::Float) {
            if (get_input_format(kType, x.row_count) == InputFormat::Float)
                return gemm_float<kType>(matrix, start, stop, get_row(x, group.start), group.token_count, prefetch,
                                         store_float_results);
        }
        if (kType == WeightType::Int8 && group.is_small)
            return gemm_small_panel(matrix, start, stop, panel, group.token_count, prefetch, store_int_results);
        dispatch_constant<kTileVectors>(group.vector_count, [&](auto vector_count) {
            if constexpr (has_scale_blocks(kType))
                gemm_block_quantized_panel<kType, vector_count()>(matrix, start, stop, panel, group.token_count,
                                                                  prefetch, store_float_results);
            if constexpr (kType == WeightType::Int8 || kType == WeightType::Int8Rows)
                gemm_panel_by_token<Operands::Int8BySigned, vector_count()>(
                    matrix, start, stop, panel, group.token_count, prefetch, store_int_results);
        });
    });
}

int get_output_width(const Linear& layer) {
    if (layer.activation == Activation::SwiGlu) return layer.parts[0].row_count;
    int width = 0;
    for (int part = 0; part < layer.part_count; ++part) width += layer.parts[part].row_count;
    return width;
}

// Computes the output columns [start, stop) for one group.
void compute_group_outputs(const Linear& layer, int start, int stop, TokenGroup group, const Activations& x,
                           const QuantizedGroup& quantized, const float* residual, float* out) {
    const int width = get_output_width(layer);
    if (layer.activation == Activation::SwiGlu) {
        const Matrix &gate = layer.parts[0], &up = layer.parts[1];
        gemm_group(gate, start, stop, group, x, quantized,
                   {gate.scale, gate.bias, nullptr, nullptr, out, width, Activation::Silu, false});
        gemm_group(up, start, stop, group, x, quantized,
                   {up.scale, up.bias, layer.gain, residual, out, width, Activation::None, true});
        return;
    }
    for (int part = 0, part_start = 0; part < layer.part_count; part_start += layer.parts[part++].row_count) {
        const Matrix& matrix = layer.parts[part];
        const Epilogue epilogue{matrix.scale,
                                matrix.bias,
                                layer.gain ? layer.gain + part_start : nullptr,
                                residual ? residual + part_start : nullptr,
                                out + part_start,
                                width,
                                layer.activation,
                                false};
        gemm_group(matrix, max(start - part_start, 0), min(stop - part_start, matrix.row_count), group, x, quantized,
                   epilogue);
    }
}

// Quantizes one group and computes all its outputs, on one thread.
void run_group(const Linear& layer, const Activations& x, TokenGroup group, const LinearWorkspace& workspace,
               const float* residual, float* out) {
    for (int part = 0; part < count_parts(group); ++part)
        quantize_part(layer, x, group, part, workspace.group, workspace.staging);
    compute_group_outputs(layer, 0, get_output_width(layer), group, x, workspace.group, residual, out);
}

constexpr int kTasksPerThread = 8;  // enough for load balancing

constexpr int kSlicesPerThread = 6;

// The first row of `slice`. Each slice is half of its thread's remaining rows: large slices stream the weights
// sequentially, and the small final slices balance the load.
INLINE int get_slice_start(int slice, int row_count, int thread_count) {
    constexpr int kPartsPerThread = 1 << kSlicesPerThread;
    const int preceding_parts =
        (slice / kSlicesPerThread + 1) * kPartsPerThread - (kPartsPerThread >> slice % kSlicesPerThread);
    return static_cast<int>(int64_t{row_count} / kWidthMultiple * preceding_parts / (thread_count * kPartsPerThread)) *
           kWidthMultiple;
}

void linear(const Linear& layer, const Activations& x, const float* residual, float* out, ThreadPool& pool) {
    const int column_count = layer.parts[0].column_count, width = get_output_width(layer);
    const TokenPartition partition(x.row_count / layer.stride, layer.parts[0].weight_type,
                                   has_winograd_offsets(layer.parts[0]));

    if (partition.group_count >= kTasksPerThread * pool.get_thread_count()) {
        // Many tokens: each task is one group, which stays in one core's cache throughout.
        const auto workspace = allocate_workspaces<LinearWorkspace>(pool, pool.get_thread_count(), column_count);
        pool.for_each_task(partition.group_count, [&](int index, int thread) {
            run_group(layer, x, partition[index], workspace(thread), residual, out);
        });
        return;
    }

    // Few tokens: threads share the quantized tokens and partition the matrix rows.
    const auto workspace =
        allocate_workspaces<LinearWorkspace>(pool, max(partition.group_count, pool.get_thread_count()), column_count);
    const bool is_quantized = get_input_format(layer.parts[0].weight_type, x.row_count) != InputFormat::Float;
    const int part_count = is_quantized ? partition.count_max_parts() : 0;
    pool.for_each_task(partition.group_count * part_count, [&](int task, int thread) {
        const int index = task / part_count, part = task % part_count;
        const TokenGroup group = partition[index];
        if (part < count_parts(group))
            quantize_part(layer, x, group, part, workspace(index).group, workspace(thread).staging);
    });
    const int slice_count = kSlicesPerThread * pool.get_thread_count();
    pool.for_each_task(partition.group_count * slice_count, [&](int task, int) {
        const int index = task / slice_count,
                  start = get_slice_start(task % slice_count, width, pool.get_thread_count()),
                  stop = get_slice_start(task % slice_count + 1, width, pool.get_thread_count());
        if (start < stop)
            compute_group_outputs(layer, start, stop, partition[index], x, workspace(index).group, residual, out);
    });
}

void convolution(const Linear& layer, const Activations& x, float* out, ThreadPool& pool) {
    linear(layer, x, nullptr, out, pool);
}

}  // namespace
}  // namespace audiopy
