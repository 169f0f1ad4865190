// The CPU kernels of conformers and LSTMs as graph nodes.
#include <algorithm>
#include <array>

#include "bindings/bindings.h"

namespace audiopy {
namespace {

// The number of rows that are not padding: the value of the optional `length`, clamped to 1..row_count.
int get_length(const ggml_tensor* length, int64_t row_count) {
    return static_cast<int>(length ? std::clamp<int64_t>(*get_data<int32_t>(length), 1, row_count) : row_count);
}

ggml_tensor* add_relative_attention(Graph& graph, ggml_tensor* qkv, ggml_tensor* positions, ggml_tensor* length,
                                    const py::array& content_bias, const py::array& position_bias) {
    const RelativeAttention layer{static_cast<int>(content_bias.shape(0)), static_cast<int>(content_bias.shape(1)),
                                  get_address<float>(content_bias), get_address<float>(position_bias)};
    const auto kernel = [=](ggml_tensor* out, const Kernels& kernels, ThreadPool& pool) {
        Activations input = wrap_activations(qkv);
        input.row_count = get_length(length, input.row_count);
        kernels.relative_attention(layer, input, wrap_activations(positions), get_data(out), pool);
        std::fill(get_data(out) + input.row_count * out->ne[0], get_data(out) + ggml_nelements(out), 0.0f);
    };
    return graph.add_custom_op(GGML_TYPE_F32, {qkv->ne[1], positions->ne[0]}, {qkv, positions, length}, kernel);
}

ggml_tensor* add_direct_conv(Graph& graph, const Shape& shape, ggml_tensor* x, ggml_tensor* length,
                             const std::optional<DirectConv>& stem, const DirectConv& layer) {
    const auto kernel = [=](ggml_tensor* out, const Kernels& kernels, ThreadPool& pool) {
        const Image image{get_data(x), get_length(length, x->ne[2]), static_cast<int>(x->ne[1]),
                          static_cast<int>(x->ne[0])};
        kernels.direct_conv(stem ? &*stem : nullptr, layer, image, static_cast<int>(out->ne[2]), get_data(out), pool);
    };
    return graph.add_custom_op(GGML_TYPE_F32, shape, {x, length}, kernel);
}

ggml_tensor* add_glu(Graph& graph, ggml_tensor* x) {
    return graph.add_custom_op(GGML_TYPE_F32, {x->ne[1], x->ne[0] / 2}, {x},
                               [=](ggml_tensor* out, const Kernels& kernels, ThreadPool& pool) {
                                   kernels.glu(wrap_activations(x), get_data(out), pool);
                               });
}

ggml_tensor* add_lstm_cell(Graph& graph, ggml_tensor* gates, ggml_tensor* cells) {
    return graph.add_custom_op(GGML_TYPE_F32, {2 * cells->ne[1], cells->ne[0]}, {gates, cells},
                               [=](ggml_tensor* out, const Kernels& kernels, ThreadPool& pool) {
                                   kernels.lstm_cell(wrap_activations(gates), get_data(cells), get_data(out), pool);
                               });
}

ggml_tensor* add_hadamard_transform(Graph& graph, ggml_tensor* x) {
    return graph.add_custom_op(GGML_TYPE_F32, {x->ne[1], x->ne[0]}, {x},
                               [=](ggml_tensor* out, const Kernels& kernels, ThreadPool& pool) {
                                   kernels.hadamard_transform(wrap_activations(x), get_data(out), pool);
                               });
}

}  // namespace

void bind_sequence_ops(py::module_& module, GraphClass& graph_class) {
    module.attr("HADAMARD_SIZE") = kHadamardSize;
    module.attr("MAX_DIRECT_CONV_TAPS") = kMaxDirectConvTaps;
    py::class_<DirectConv>(module, "DirectConv")
        .def(py::init([](const py::array& weights, const py::array& bias, std::array<int, 2> stride,
                         std::array<int, 2> padding, Activation activation) {
            const auto get_size = [&](int axis) { return static_cast<int>(weights.shape(axis)); };
            return DirectConv{get_address<float>(weights),
                              get_address<float>(bias),
                              {get_size(0), stride[0], padding[0]},
                              {get_size(1), stride[1], padding[1]},
                              get_size(2),
                              activation};
        }));
    graph_class.def("relative_attention", add_relative_attention)
        .def("direct_conv", add_direct_conv)
        .def("glu", add_glu)
        .def("lstm_cell", add_lstm_cell)
        .def("hadamard_transform", add_hadamard_transform);
}

}  // namespace audiopy
