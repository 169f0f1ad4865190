// ggml's backends. Each is a shared library beside the extension, and is opened on first use.
#pragma once

#include <ggml-backend.h>
#include <ggml-cpu.h>

#include <optional>
#include <string>
#include <vector>

namespace audiopy {

// A GPU, or ggml's own CPU backend.
struct Device {
    ggml_backend_dev_t handle;
    bool has_cuda_kernels;
};

struct CpuBackend {
    Device device;
    decltype(&ggml_backend_cpu_set_n_threads) set_thread_count;
    decltype(&ggml_get_type_traits_cpu) get_type_traits;
};

// The fastest variant of ggml's CPU backend that this processor supports.
const CpuBackend& get_cpu_backend();

// The devices of `backend` ("cpu", "cuda" or "metal"), or nullopt if it was not built. This initializes its driver.
std::optional<std::vector<Device>> list_devices(const std::string& backend);

}  // namespace audiopy
