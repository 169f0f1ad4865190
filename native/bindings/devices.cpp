// Bindings for ggml's devices and for buffers in their memory.
#include "bindings/bindings.h"

namespace audiopy {

void bind_devices(py::module_& module, GraphClass& graph_class) {
    py::class_<Device>(module, "Device")
        .def_readonly("has_cuda_kernels", &Device::has_cuda_kernels)
        .def("get_description", [](const Device& device) { return ggml_backend_dev_description(device.handle); });
    module.def("get_total_memory", [](const Device& device) {
        size_t free_bytes, total_bytes;
        ggml_backend_dev_memory(device.handle, &free_bytes, &total_bytes);
        return total_bytes;
    });
    module.def("list_devices", list_devices);
    py::class_<Buffer>(module, "Buffer")
        .def(py::init(
            [](const Engine& engine, int type, const Shape& shape) { return Buffer(engine, ggml_type(type), shape); }))
        .def("write",
             [](Buffer& buffer, size_t offset, const py::array& array) {
                 const void* data = get_address<void>(array);
                 const size_t byte_count = array.nbytes();
                 py::gil_scoped_release release;
                 buffer.write(offset, data, byte_count);
             })
        .def("get_byte_count", [](const Buffer& buffer) { return ggml_nbytes(&buffer.get_tensor()); })
        .def("copy_from", &Buffer::copy_from)
        .def("clear", &Buffer::clear);
    graph_class.def("wrap_buffer", &Graph::wrap_buffer)
        .def("supports_node", &Graph::supports_node)
        .def("describe_unsupported_node", &Graph::describe_unsupported_node);
}

}  // namespace audiopy
