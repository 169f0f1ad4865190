// The CUDA kernels as graph nodes. Weights and state are passed as nodes from Graph::wrap_buffer.
#include <algorithm>

#include "bindings/bindings.h"

namespace audiopy {
namespace {

using MatrixNodes = std::tuple<ggml_tensor*, float, ggml_tensor*, ggml_tensor*>;  // data, scale, row scales and bias
using NormNodes = std::tuple<ggml_tensor*, ggml_tensor*, float>;                  // weight, bias and eps

ggml_tensor* add_linear(Graph& graph, const Shape& shape, ggml_tensor* x, const std::vector<MatrixNodes>& parts,
                        WeightType weight_type, const NormNodes& norm, Activation activation, ggml_tensor* gain,
                        ggml_tensor* residual) {
    if (parts.empty() || parts.size() > kMaxStacked || weight_type == WeightType::F32)
        throw std::invalid_argument("cuda_linear takes 1 to MAX_STACKED matrices that are not F32, not " +
                                    std::to_string(parts.size()) + " of weight type " +
                                    std::to_string(static_cast<int>(weight_type)));
    const auto& [norm_weight, norm_bias, eps] = norm;
    CudaLinear layer{{},
                     static_cast<int>(parts.size()),
                     weight_type,
                     static_cast<int>(x->ne[0]),
                     static_cast<int>(std::get<0>(parts[0])->nb[1]),
                     {get_data(norm_weight), get_data(norm_bias), eps},
                     activation,
                     get_data(gain)};
    std::transform(parts.begin(), parts.end(), layer.parts, [](const MatrixNodes& nodes) {
        const auto& [data, scale, row_scales, bias] = nodes;
        return CudaMatrix{get_data<char>(data), static_cast<int>(data->ne[1]), scale, get_data(row_scales),
                          get_data(bias)};
    });
    return graph.add_cuda_op(shape, {x, residual}, layer);
}

ggml_tensor* add_depthwise_conv(Graph& graph, ggml_tensor* x, ggml_tensor* weights, ggml_tensor* bias,
                                ggml_tensor* history, float eps) {
    return graph.add_cuda_op({x->ne[1], x->ne[0]}, {x},
                             CudaDepthwiseConv{get_data(weights), get_data(bias), get_data(history), eps});
}

ggml_tensor* add_attention(Graph& graph, ggml_tensor* qkv, ggml_tensor* cells, ggml_tensor* positions,
                           ggml_tensor* keys, ggml_tensor* values, int head_count, int head_dim, float rope_base) {
    const int kv_head_count = static_cast<int>(keys->ne[0]) / head_dim;
    return graph.add_cuda_op({qkv->ne[1], head_count * head_dim}, {qkv, cells, positions},
                             CudaAttention{keys->data, values->data, head_count, kv_head_count, head_dim, rope_base});
}

}  // namespace

void bind_cuda_ops(py::module_& module, GraphClass& graph_class) {
    module.attr("CUDA_COLUMN_MULTIPLE") = kCudaColumnMultiple;
    graph_class.def("cuda_linear", add_linear)
        .def("cuda_depthwise_conv", add_depthwise_conv)
        .def("cuda_attention", add_attention);
}

}  // namespace audiopy
