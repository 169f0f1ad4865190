// Nodes and functions that use ggml's routines for its own tensor types.
#include <algorithm>

#include "bindings/bindings.h"

namespace audiopy {
namespace {

ggml_tensor* add_read_file_rows(Graph& graph, const FileRows& table, int type, int64_t width, ggml_tensor* ids) {
    const ggml_to_float_t to_float = ggml_get_type_traits(ggml_type(type))->to_float;
    return graph.add_custom_op(GGML_TYPE_F32, {ids->ne[0], width}, {ids},
                               [=](ggml_tensor* out, const Kernels&, ThreadPool&) {
                                   std::vector<std::byte> stored(table.row_bytes);
                                   for (int64_t i = 0; i < ids->ne[0]; ++i) {
                                       float* row = get_data(out) + i * width;
                                       const int32_t* id = get_data<int32_t>(ids) + i;
                                       if (i > 0 && id[0] == id[-1]) {  // prompts hold long runs of one placeholder
                                           std::copy_n(row - width, width, row);
                                           continue;
                                       }
                                       if (!table.read_row(*id, to_float ? static_cast<void*>(stored.data()) : row))
                                           throw create_row_read_error("row " + std::to_string(*id));
                                       if (to_float) to_float(stored.data(), row, width);
                                   }
                               });
}

// A GEMM for a block-quantized type that has no audiopy kernel: ggml's dot product on the engine's thread pool.
ggml_tensor* add_gemm_with_ggml_dot(Graph& graph, ggml_tensor* x, int type, const py::array& matrix) {
    const ggml_type_traits_cpu* traits = get_cpu_backend().get_type_traits(ggml_type(type));
    const int row_count = static_cast<int>(matrix.shape(0)), token_count = static_cast<int>(x->ne[1]),
              column_count = static_cast<int>(x->ne[0]);
    const size_t stride = matrix.shape(1), input_bytes = ggml_row_size(traits->vec_dot_type, column_count);
    const std::byte* weights = get_address<std::byte>(matrix);
    return graph.add_custom_op(
        GGML_TYPE_F32, {token_count, row_count}, {x}, [=](ggml_tensor* out, const Kernels&, ThreadPool& pool) {
            std::byte* inputs = pool.reserve_scratch(token_count * input_bytes);
            const ggml_from_float_t quantize = get_cpu_backend().get_type_traits(traits->vec_dot_type)->from_float;
            pool.for_each_task(token_count, [&](int token, int) {
                quantize(get_data(x) + int64_t{token} * column_count, inputs + token * input_bytes, column_count);
            });
            constexpr int kRowsPerTask = 32;
            pool.for_each_task((row_count + kRowsPerTask - 1) / kRowsPerTask, [&](int task, int) {
                for (int token = 0; token < token_count; ++token)
                    for (int row = task * kRowsPerTask; row < std::min(row_count, (task + 1) * kRowsPerTask); ++row)
                        traits->vec_dot(column_count, get_data(out) + int64_t{token} * row_count + row, 0,
                                        weights + row * stride, 0, inputs + token * input_bytes, 0, 1);
            });
        });
}

void quantize_rows(int type, const py::array& values, const py::array& out) {
    const int64_t row_count = values.shape(0), column_count = values.shape(1);
    if (column_count % ggml_blck_size(ggml_type(type)) ||
        static_cast<size_t>(out.nbytes()) != row_count * ggml_row_size(ggml_type(type), column_count))
        throw std::invalid_argument("cannot quantize " + std::to_string(row_count) + " rows of " +
                                    std::to_string(column_count) + " columns to " + ggml_type_name(ggml_type(type)) +
                                    " in " + std::to_string(out.nbytes()) + " bytes");
    const float* source = get_address<float>(values);
    void* destination = get_address<void>(out);
    py::gil_scoped_release release;
    ggml_quantize_chunk(ggml_type(type), source, destination, 0, row_count, column_count, nullptr);
}

}  // namespace

void bind_ggml_type_ops(py::module_& module, GraphClass& graph_class) {
    graph_class.def("read_file_rows", add_read_file_rows).def("gemm_with_ggml_dot", add_gemm_with_ggml_dot);
    module.def("quantize_rows", quantize_rows);
}

}  // namespace audiopy
