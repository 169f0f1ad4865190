// The binding of MappingGuard.
#include "runtime/mapping_guard.h"

#include "bindings/bindings.h"

namespace audiopy {

void bind_mapping_guard(py::module_& module) {
    py::class_<MappingGuard>(module, "MappingGuard")
        .def(py::init([](const py::buffer& mapping) {
            const py::buffer_info bytes = mapping.request();
            return std::make_unique<MappingGuard>(bytes.ptr, bytes.size);
        }))
        .def_property_readonly("has_faulted", &MappingGuard::has_faulted);
}

}  // namespace audiopy
