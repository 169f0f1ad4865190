// ggml's built-in ops as methods of Graph, without the context parameter and in ggml's dimension order.
#include "bindings/bindings.h"

namespace audiopy {
namespace {

template <class... Arguments>
void bind_op(GraphClass& graph_class, const char* name, ggml_tensor* (*op)(ggml_context*, Arguments...)) {
    graph_class.def(name, [op](Graph& graph, Arguments... arguments) { return op(graph.get_context(), arguments...); });
}

}  // namespace

void bind_ggml_ops(GraphClass& graph_class) {
#define BIND(name) bind_op(graph_class, #name, ggml_##name)
    BIND(abs);
    BIND(add);
    BIND(arange);
    BIND(argmax);
    BIND(concat);
    BIND(cont);
    BIND(conv_2d_dw_direct);
    BIND(cpy);
    BIND(div);
    BIND(elu);
    BIND(exp);
    BIND(gelu_erf);
    BIND(get_rows);
    BIND(leaky_relu);
    BIND(log);
    BIND(mul);
    BIND(norm);
    BIND(permute);
    BIND(relu);
    BIND(repeat_4d);
    BIND(reshape_4d);
    BIND(rms_norm);
    BIND(scale_bias);
    BIND(set_rows);
    BIND(sigmoid);
    BIND(silu);
    BIND(soft_max_ext);
    BIND(softplus);
    BIND(sqrt);
    BIND(step);
    BIND(sub);
    BIND(sum_rows);
    BIND(swiglu_split);
    BIND(tanh);
    BIND(view_2d);
    BIND(view_4d);
#undef BIND
    graph_class.def("cast", [](Graph& graph, ggml_tensor* x, int type) {
        return ggml_cast(graph.get_context(), x, ggml_type(type));
    });
    // GPUs would otherwise accumulate float16 GEMMs in float16, which overflows on large activations.
    graph_class.def("mul_mat", [](Graph& graph, ggml_tensor* a, ggml_tensor* b) {
        ggml_tensor* result = ggml_mul_mat(graph.get_context(), a, b);
        ggml_mul_mat_set_prec(result, GGML_PREC_F32);
        return result;
    });
    graph_class.def("flash_attention", [](Graph& graph, ggml_tensor* queries, ggml_tensor* keys, ggml_tensor* values,
                                          ggml_tensor* mask, float scale) {
        ggml_tensor* result = ggml_flash_attn_ext(graph.get_context(), queries, keys, values, mask, scale, 0, 0);
        ggml_flash_attn_ext_set_prec(result, GGML_PREC_F32);
        return result;
    });
    // A view with any byte strides. ggml_view_4d rejects overlapping windows, because they are larger than their
    // source.
    graph_class.def("view_strided",
                    [](Graph& graph, ggml_tensor* x, const Shape& shape, const Shape& strides, size_t offset) {
                        ggml_tensor* view = ggml_view_1d(graph.get_context(), x, 1, offset);
                        const auto sizes = to_ggml_order(shape), byte_strides = to_ggml_order(strides);
                        for (size_t axis = 0; axis < GGML_MAX_DIMS; ++axis) {
                            view->ne[axis] = sizes[axis];
                            if (axis < shape.size())
                                view->nb[axis] = byte_strides[axis];
                            else if (axis > 0)
                                view->nb[axis] = view->nb[axis - 1] * sizes[axis - 1];
                        }
                        return view;
                    });
    graph_class.def("rope_neox", [](Graph& graph, ggml_tensor* x, ggml_tensor* positions, float base) {
        return ggml_rope_ext(graph.get_context(), x, positions, nullptr, static_cast<int>(x->ne[0]),
                             GGML_ROPE_TYPE_NEOX, 0, base, 1, 0, 1, 0, 0);
    });
}

}  // namespace audiopy
