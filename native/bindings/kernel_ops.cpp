// The CPU kernels as graph nodes.
#include <algorithm>
#include <cstring>

#include "bindings/bindings.h"

namespace audiopy {
namespace {

// The input frames that precede the current chunk of a stream.
struct ConvState {
    float* data = nullptr;
    int frame_count = 0;

    ConvState() = default;
    explicit ConvState(const py::array& array)
        : data(get_address<float>(array)), frame_count(static_cast<int>(array.shape(0))) {}

    void append_frames(const Activations& x) const {
        if (frame_count == 0) return;
        const size_t width = x.width, new_count = std::min(frame_count, x.row_count),
                     kept_count = frame_count - new_count;
        std::memmove(data, data + new_count * width, kept_count * width * sizeof(float));
        std::memcpy(data + kept_count * width, x.data + (x.row_count - new_count) * width,
                    new_count * width * sizeof(float));
    }
};

Activations wrap_with_history(const ConvState& state, const ggml_tensor* x) {
    Activations input = wrap_activations(x);
    input.history = state.data, input.history_row_count = state.frame_count;
    return input;
}

// A node that runs `kernel` on the chunk x of a stream, and then appends x to the convolution state.
template <class Layer, class Function>
ggml_tensor* add_streaming_op(Graph& graph, Function Kernels::* kernel, const Layer& layer, ggml_tensor* x,
                              const Shape& shape, const py::array& state_array) {
    return graph.add_custom_op(
        GGML_TYPE_F32, shape, {x},
        [=, state = ConvState(state_array)](ggml_tensor* out, const Kernels& kernels, ThreadPool& pool) {
            const Activations input = wrap_with_history(state, x);
            (kernels.*kernel)(layer, input, get_data(out), pool);
            state.append_frames(input);
        });
}

ggml_tensor* add_linear(Graph& graph, const Shape& shape, ggml_tensor* x, const std::vector<Matrix>& parts,
                        const Norm& norm, Activation activation, const OptionalArray& gain, ggml_tensor* residual,
                        bool rotates_input) {
    if (parts.empty() || parts.size() > kMaxStacked)
        throw std::invalid_argument("linear takes 1 to MAX_STACKED matrices, not " + std::to_string(parts.size()));
    Linear layer{{}, static_cast<int>(parts.size()), norm, activation, get_address<float>(gain), 1, 1, rotates_input};
    std::copy(parts.begin(), parts.end(), layer.parts);
    return graph.add_custom_op(GGML_TYPE_F32, shape, {x, residual},
                               [=](ggml_tensor* out, const Kernels& kernels, ThreadPool& pool) {
                                   kernels.linear(layer, wrap_activations(x), get_data(residual), get_data(out), pool);
                               });
}

ggml_tensor* add_feed_forward(Graph& graph, ggml_tensor* x, const Norm& norm, const Matrix& up, const Matrix& down) {
    return graph.add_custom_op(GGML_TYPE_F32, {x->ne[1], x->ne[0]}, {x},
                               [=](ggml_tensor* out, const Kernels& kernels, ThreadPool& pool) {
                                   kernels.feed_forward({norm, up, down}, wrap_activations(x), get_data(out), pool);
                               });
}

ggml_tensor* add_convolution(Graph& graph, ggml_tensor* x, const Matrix& matrix, int stride,
                             const py::array& state_array) {
    const Linear layer{{matrix}, 1, {}, Activation::None, nullptr, matrix.column_count / static_cast<int>(x->ne[0]),
                       stride};
    return add_streaming_op(graph, &Kernels::convolution, layer, x, {x->ne[1] / stride, matrix.row_count}, state_array);
}

// Each output row concatenates the kernel_size = state.frame_count + stride input frames that end with its own stride.
ggml_tensor* add_causal_im2col(Graph& graph, ggml_tensor* x, int stride, const py::array& state_array) {
    const ConvState state(state_array);
    const int kernel_size = state.frame_count + stride, frame_count = static_cast<int>(x->ne[1]) / stride;
    const auto kernel = [=](ggml_tensor* out, const Kernels&, ThreadPool& pool) {
        const Activations input = wrap_activations(x);
        const int64_t width = input.width;
        constexpr int kFramesPerTask = 64;
        pool.for_each_task((frame_count + kFramesPerTask - 1) / kFramesPerTask, [&](int task, int) {
            for (int frame = task * kFramesPerTask; frame < std::min(frame_count, (task + 1) * kFramesPerTask);
                 ++frame) {
                const int history_frame_count = std::max(0, state.frame_count - frame * stride);
                float* destination = get_data(out) + frame * width * kernel_size;
                destination = std::copy_n(state.data + (state.frame_count - history_frame_count) * width,
                                          history_frame_count * width, destination);
                std::copy_n(input.data + (frame * stride + history_frame_count - state.frame_count) * width,
                            (kernel_size - history_frame_count) * width, destination);
            }
        });
        state.append_frames(input);
    };
    return graph.add_custom_op(GGML_TYPE_F32, {frame_count, kernel_size * x->ne[0]}, {x}, kernel);
}

// Each output row concatenates the `kernel_size` input frames centered on its own, with zero padding at both ends.
ggml_tensor* add_centered_im2col(Graph& graph, ggml_tensor* x, int kernel_size, int stride) {
    const int64_t width = x->ne[0], length = x->ne[1], frame_count = (length + stride - 1) / stride;
    return graph.add_custom_op(GGML_TYPE_F32, {frame_count, kernel_size * width}, {x},
                               [=](ggml_tensor* out, const Kernels&, ThreadPool& pool) {
                                   pool.for_each_task(static_cast<int>(frame_count), [&](int frame, int) {
                                       for (int tap = 0; tap < kernel_size; ++tap) {
                                           const int64_t source = int64_t{frame} * stride + tap - kernel_size / 2;
                                           float* destination =
                                               get_data(out) + (int64_t{frame} * kernel_size + tap) * width;
                                           if (source < 0 || source >= length)
                                               std::fill_n(destination, width, 0.0f);
                                           else
                                               std::copy_n(get_data(x) + source * width, width, destination);
                                       }
                                   });
                               });
}

ggml_tensor* add_normalize(Graph& graph, ggml_tensor* x, const Norm& norm) {
    return graph.add_custom_op(GGML_TYPE_F32, {x->ne[1], x->ne[0]}, {x},
                               [=](ggml_tensor* out, const Kernels& kernels, ThreadPool& pool) {
                                   kernels.normalize(norm, wrap_activations(x), get_data(out), pool);
                               });
}

// `layer_cache` is a view of shape (blocks, kv_head_count, 2, kCacheBlock, head_dim), contiguous except for its first
// axis.
ggml_tensor* add_attention(Graph& graph, ggml_tensor* qkv, ggml_tensor* cells, ggml_tensor* positions, int head_count,
                           py::array& layer_cache, const py::array& rope_table) {
    const auto get_dimension = [&](int axis) { return static_cast<int>(layer_cache.shape(axis)); };
    uint16_t* keys = static_cast<uint16_t*>(layer_cache.mutable_data());
    const Attention layer{head_count,
                          get_dimension(1),
                          get_dimension(4),
                          layer_cache.strides(0) / 2,
                          keys,
                          keys + layer_cache.strides(2) / 2,
                          get_address<float>(rope_table)};
    const int capacity = static_cast<int>(rope_table.shape(0)), cell_count = get_dimension(0) * kCacheBlock;
    const auto kernel = [=](ggml_tensor* out, const Kernels& kernels, ThreadPool& pool) {
        const int32_t *cell = get_data<int32_t>(cells), *position = get_data<int32_t>(positions);
        for (int64_t row = 0; row < qkv->ne[1]; ++row)
            if (cell[row] < 0 || cell[row] >= cell_count || cell[row] % capacity != position[row])
                throw std::out_of_range("cell " + std::to_string(cell[row]) + " at position " +
                                        std::to_string(position[row]) + " is outside the KV cache: cell_count=" +
                                        std::to_string(cell_count) + ", capacity=" + std::to_string(capacity));
        kernels.attention(layer, wrap_activations(qkv), cell, position, get_data(out), pool);
    };
    return graph.add_custom_op(GGML_TYPE_F32, {qkv->ne[1], head_count * layer.head_dim}, {qkv, cells, positions},
                               kernel);
}

ggml_tensor* add_argmax_rows(Graph& graph, ggml_tensor* x, const QuantizedLmHead& lm_head, const FileRows& fp16_rows) {
    return graph.add_custom_op(
        GGML_TYPE_I32, {x->ne[1]}, {x}, [=](ggml_tensor* out, const Kernels& kernels, ThreadPool& pool) {
            if (!kernels.argmax_rows(lm_head, fp16_rows, wrap_activations(x), get_data<int32_t>(out), pool))
                throw create_row_read_error("a row of the LM head");
        });
}

}  // namespace

void bind_kernel_ops(GraphClass& graph_class) {
    graph_class.def("linear", add_linear)
        .def("feed_forward", add_feed_forward)
        .def("convolution", add_convolution)
        .def("causal_im2col", add_causal_im2col)
        .def("centered_im2col", add_centered_im2col)
        .def("normalize", add_normalize)
        .def("attention", add_attention)
        .def("argmax_rows", add_argmax_rows)
        .def("filterbank",
             [](Graph& graph, ggml_tensor* x, const py::array& weights, const py::array& bias,
                const py::array& state_array) {
                 const Filterbank bank{get_address<float>(weights), get_address<float>(bias),
                                       static_cast<int>(weights.shape(0)), static_cast<int>(weights.shape(1))};
                 return add_streaming_op(graph, &Kernels::filterbank, bank, x, {x->ne[1], bank.channel_count},
                                         state_array);
             })
        .def("depthwise_conv",
             [](Graph& graph, ggml_tensor* x, const DepthwiseConv& depthwise_conv, const py::array& state_array) {
                 return add_streaming_op(graph, &Kernels::depthwise_conv, depthwise_conv, x, {x->ne[1], x->ne[0]},
                                         state_array);
             })
        .def("convnext_block", [](Graph& graph, ggml_tensor* x, const DepthwiseConv& depthwise_conv, const Norm& norm,
                                  const Matrix& up, const Matrix& down, Activation activation, const py::array& gain,
                                  const py::array& state_array) {
            return add_streaming_op(graph, &Kernels::convnext_block,
                                    ConvNextBlock{depthwise_conv, norm, up, down, activation, get_address<float>(gain)},
                                    x, {x->ne[1], x->ne[0]}, state_array);
        });
}

}  // namespace audiopy
