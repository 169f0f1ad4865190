// Bindings for an engine's work outside graphs: preparing weights at load time, and running Python functions in
// parallel.
#include "bindings/bindings.h"

namespace audiopy {
namespace {

// Calls `functions` on the engine's threads. They must not use this engine themselves.
std::vector<py::object> run_parallel(Engine& engine, const std::vector<py::function>& functions) {
    std::vector<py::object> results(functions.size());
    std::exception_ptr exception;
    {
        py::gil_scoped_release release;
        engine.pool.for_each_task(static_cast<int>(functions.size()), [&](int task, int) {
            py::gil_scoped_acquire acquire;
            try {
                results[task] = functions[task]();
            } catch (const py::error_already_set&) {
                exception = std::current_exception();
            }
        });
    }
    if (exception) std::rethrow_exception(exception);
    return results;
}

// Runs the kernel `Member` on the int8 `matrix`. It writes to `offsets`.
template <auto Member>
auto compute_offsets(Engine& engine, const py::array& matrix, const py::array& offsets) {
    const int row_count = static_cast<int>(matrix.shape(0)), column_count = static_cast<int>(matrix.shape(1));
    const int8_t* data = get_address<int8_t>(matrix);
    int32_t* out = get_address<int32_t>(offsets);
    py::gil_scoped_release release;
    return (engine.kernels.*Member)(data, row_count, column_count, out, engine.pool);
}

}  // namespace

void bind_engine(py::module_& module) {
    py::class_<Engine, std::shared_ptr<Engine>>(module, "Engine")
        .def(py::init<int, const std::string&, const std::optional<Device>&>())
        .def("run_parallel", run_parallel)
        .def("compute_row_offsets", compute_offsets<&Kernels::compute_row_offsets>)
        .def_property_readonly("supports_winograd",
                               [](const Engine& engine) { return engine.kernels.compute_winograd_offsets != nullptr; })
        .def("compute_winograd_offsets",
             [](Engine& engine, const py::array& codes) -> std::optional<py::array> {
                 if (!engine.kernels.compute_winograd_offsets) return std::nullopt;
                 const int row_count = static_cast<int>(codes.shape(0)),
                           column_count = 4 * static_cast<int>(codes.shape(1));
                 const py::array offsets = py::array_t<int32_t>(row_count);
                 const uint8_t* data = get_address<uint8_t>(codes);
                 int32_t* out = get_address<int32_t>(offsets);
                 {
                     py::gil_scoped_release release;
                     engine.kernels.compute_winograd_offsets(data, row_count, column_count, out, engine.pool);
                 }
                 return offsets;
             })
        .def_property_readonly("supports_narrow",
                               [](const Engine& engine) { return engine.kernels.compute_narrow_offsets != nullptr; })
        .def("compute_narrow_offsets", compute_offsets<&Kernels::compute_narrow_offsets>)
        .def("quantize_lm_head", [](Engine& engine, const py::array& matrix, const QuantizedLmHead& lm_head) {
            const uint16_t* data = get_address<uint16_t>(matrix);
            py::gil_scoped_release release;
            engine.kernels.quantize_lm_head(data, lm_head, engine.pool);
        });
}

}  // namespace audiopy
