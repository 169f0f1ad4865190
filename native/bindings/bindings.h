// Helpers that the pybind11 bindings share.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>

#include "runtime/graph.h"

namespace audiopy {

namespace py = pybind11;
using GraphClass = py::class_<Graph>;
using OptionalArray = std::optional<py::array>;

// The address of the array's own memory, never of a converted copy. The caller keeps the array alive.
template <class T>
T* get_address(const OptionalArray& array) {
    if (!array) return nullptr;
    if (!(array->flags() & py::array::c_style))
        throw std::invalid_argument("the array must be C-contiguous, but has strides " +
                                    std::string(py::str(array->attr("strides"))));
    return static_cast<T*>(const_cast<void*>(array->data()));
}

template <class T = float>
T* get_data(const ggml_tensor* tensor) {
    return tensor ? static_cast<T*>(tensor->data) : nullptr;
}

inline Activations wrap_activations(const ggml_tensor* x) {
    return {get_data(x), static_cast<int>(x->ne[1]), static_cast<int>(x->ne[0]), nullptr, 0};
}

inline std::runtime_error create_row_read_error(const std::string& row_description) {
    return std::runtime_error("cannot read " + row_description +
                              ": it is out of range, or the model file changed while in use");
}

void bind_cuda_ops(py::module_& module, GraphClass& graph_class);
void bind_devices(py::module_& module, GraphClass& graph_class);
void bind_engine(py::module_& module);
void bind_ggml_type_ops(py::module_& module, GraphClass& graph_class);
void bind_cross_attention_ops(py::module_& module, GraphClass& graph_class);
void bind_ggml_ops(GraphClass& graph_class);
void bind_kernel_ops(GraphClass& graph_class);
void bind_kernel_parameters(py::module_& module);
void bind_mapping_guard(py::module_& module);
void bind_sequence_ops(py::module_& module, GraphClass& graph_class);

}  // namespace audiopy
