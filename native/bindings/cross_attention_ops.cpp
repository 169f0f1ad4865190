// Unmasked attention as graph nodes.
#include "bindings/bindings.h"

namespace audiopy {
namespace {

const int32_t* validate_slots(const CrossAttentionCache& cache, const ggml_tensor* slots) {
    const int32_t* values = get_data<int32_t>(slots);
    for (int64_t row = 0; row < slots->ne[0]; ++row)
        if (values[row] < 0 || values[row] >= cache.slot_count)
            throw std::out_of_range(
                "slot " + std::to_string(values[row]) +
                " is outside the cross-attention cache: slot_count=" + std::to_string(cache.slot_count));
    return values;
}

ggml_tensor* add_full_attention(Graph& graph, ggml_tensor* qkv, const CrossAttentionCache& layout) {
    // A no-op node reserves the workspace for the packed keys and values in the arena.
    ggml_tensor* workspace = graph.add_custom_op(GGML_TYPE_F32, {layout.head_count, layout.get_head_bytes() / 4 + 16},
                                                 {qkv}, [](ggml_tensor*, const Kernels&, ThreadPool&) {});
    return graph.add_custom_op(GGML_TYPE_F32, {qkv->ne[1], qkv->ne[0] / 3}, {qkv, workspace},
                               [=](ggml_tensor* out, const Kernels& kernels, ThreadPool& pool) {
                                   CrossAttentionCache cache = layout;
                                   cache.data = get_data<std::byte>(workspace) +
                                                -reinterpret_cast<uintptr_t>(workspace->data) % 64;
                                   kernels.full_attention(cache, wrap_activations(qkv), get_data(out), pool);
                               });
}

ggml_tensor* add_store_cross_kv(Graph& graph, ggml_tensor* kv, ggml_tensor* slot, const CrossAttentionCache& cache) {
    return graph.add_custom_op(
        GGML_TYPE_F32, {1}, {kv, slot}, [=](ggml_tensor*, const Kernels& kernels, ThreadPool& pool) {
            kernels.store_cross_kv(cache, *validate_slots(cache, slot), wrap_activations(kv), pool);
        });
}

ggml_tensor* add_cross_attention(Graph& graph, ggml_tensor* queries, ggml_tensor* slots,
                                 const CrossAttentionCache& cache) {
    return graph.add_custom_op(GGML_TYPE_F32, {queries->ne[1], queries->ne[0]}, {queries, slots},
                               [=](ggml_tensor* out, const Kernels& kernels, ThreadPool& pool) {
                                   kernels.cross_attention(cache, wrap_activations(queries),
                                                           validate_slots(cache, slots), get_data(out), pool);
                               });
}

ggml_tensor* add_cross_attention_scores(Graph& graph, ggml_tensor* queries, ggml_tensor* slots,
                                        const CrossAttentionCache& cache, int head) {
    return graph.add_custom_op(GGML_TYPE_F32, {queries->ne[1], cache.length}, {queries, slots},
                               [=](ggml_tensor* out, const Kernels& kernels, ThreadPool& pool) {
                                   kernels.cross_attention_scores(cache, head, wrap_activations(queries),
                                                                  validate_slots(cache, slots), get_data(out), pool);
                               });
}

}  // namespace

void bind_cross_attention_ops(py::module_& module, GraphClass& graph_class) {
    py::class_<CrossAttentionCache>(module, "CrossAttentionCache")
        .def(py::init(
            [](int head_count, int head_dim, int length, bool is_quantized, const std::optional<py::array>& storage) {
                return CrossAttentionCache{head_count,
                                           head_dim,
                                           length,
                                           is_quantized,
                                           storage ? static_cast<int>(storage->shape(0)) : 1,
                                           get_address<std::byte>(storage)};
            }))
        .def("get_head_bytes", &CrossAttentionCache::get_head_bytes);
    graph_class.def("full_attention", add_full_attention)
        .def("store_cross_kv", add_store_cross_kv)
        .def("cross_attention", add_cross_attention)
        .def("cross_attention_scores", add_cross_attention_scores);
}

}  // namespace audiopy
