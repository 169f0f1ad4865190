// The entry point of the extension module audiopy.backend._native.
#include "bindings/bindings.h"

namespace audiopy {
namespace {

using TensorArrays = std::vector<std::pair<ggml_tensor*, py::array>>;

std::vector<Transfer> to_transfers(const TensorArrays& tensor_arrays) {
    std::vector<Transfer> transfers;
    for (const auto& [tensor, array] : tensor_arrays) {
        if (!ggml_is_contiguous(tensor) || ggml_nbytes(tensor) != static_cast<size_t>(array.nbytes()))
            throw std::invalid_argument("an array of " + std::to_string(array.nbytes()) +
                                        " bytes needs a contiguous tensor of that size, but the tensor spans " +
                                        std::to_string(ggml_nbytes(tensor)));
        transfers.push_back({tensor, get_address<void>(array)});
    }
    return transfers;
}

void run_graph(Graph& graph, const TensorArrays& inputs, const TensorArrays& outputs) {
    const auto input_transfers = to_transfers(inputs), output_transfers = to_transfers(outputs);
    py::gil_scoped_release release;
    graph.run(input_transfers, output_transfers);
}

}  // namespace
}  // namespace audiopy

PYBIND11_MODULE(_native, module) {
    using namespace audiopy;
    module.def("list_instruction_sets", [] {
        std::vector<std::string> names;
        for (const InstructionSet* set = list_supported_instruction_sets(); set->name; ++set)
            names.emplace_back(set->name);
        return names;
    });

    py::class_<ggml_tensor, std::unique_ptr<ggml_tensor, py::nodelete>>(module, "Node");
    GraphClass graph_class(module, "Graph");
    graph_class.def(py::init<std::shared_ptr<Engine>>())
        .def("add_input",
             [](Graph& graph, int type, const Shape& shape) { return graph.add_input(ggml_type(type), shape); })
        .def("wrap_host_memory",
             [](Graph& graph, int type, const Shape& shape, const py::array& data) {
                 return graph.wrap_host_memory(ggml_type(type), shape, get_address<void>(data));
             })
        .def("finish", &Graph::finish)
        .def("count_nodes", &Graph::count_nodes)
        .def("list_thread_counts", &Graph::list_thread_counts)
        .def("run", run_graph);
    bind_devices(module, graph_class);
    bind_ggml_ops(graph_class);
    bind_kernel_parameters(module);
    bind_kernel_ops(graph_class);
    bind_sequence_ops(module, graph_class);
    bind_cuda_ops(module, graph_class);
    bind_engine(module);
    bind_mapping_guard(module);
    bind_cross_attention_ops(module, graph_class);
    bind_ggml_type_ops(module, graph_class);
}
