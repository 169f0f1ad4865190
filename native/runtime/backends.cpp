#include "runtime/backends.h"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>

namespace audiopy {
namespace {

void log_errors(ggml_log_level level, const char* text, void*) {
    if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
}

std::filesystem::path get_library_path(const std::string& name) {
    Dl_info extension;
    if (!dladdr(reinterpret_cast<void*>(&get_library_path), &extension))
        throw std::runtime_error("dladdr cannot locate the extension's directory");
    return std::filesystem::path(extension.dli_fname).replace_filename("libggml-" + name + ".so");
}

class Library {
public:
    explicit Library(const std::string& name) : handle_(dlopen(get_library_path(name).c_str(), RTLD_NOW)) {
        if (!handle_) throw std::runtime_error(dlerror());
    }

    template <class Function>
    Function find_function(const char* name) const {
        void* symbol = dlsym(handle_, name);
        if (!symbol) throw std::runtime_error(dlerror());
        return reinterpret_cast<Function>(symbol);
    }

    std::vector<Device> list_devices() const {
        ggml_log_set(log_errors, nullptr);
        ggml_backend_reg_t registration = find_function<ggml_backend_reg_t (*)()>("ggml_backend_init")();
        const auto has_kernels = reinterpret_cast<bool (*)(int)>(dlsym(handle_, "audiopy_has_kernels"));
        std::vector<Device> devices;
        for (size_t index = 0; registration && index < ggml_backend_reg_dev_count(registration); ++index)
            devices.push_back({ggml_backend_reg_dev_get(registration, index), has_kernels && has_kernels(index)});
        return devices;
    }

private:
    void* handle_;  // never closed, since devices and buffers may live until the process exits
};

CpuBackend load_cpu_backend() {
    for (const std::string variant : {AUDIOPY_CPU_VARIANTS}) {
        const Library library("cpu-" + variant);
        if (library.find_function<int (*)()>("ggml_backend_score")() == 0) continue;
        return {library.list_devices().at(0),
                library.find_function<decltype(CpuBackend::set_thread_count)>("ggml_backend_cpu_set_n_threads"),
                library.find_function<decltype(CpuBackend::get_type_traits)>("ggml_get_type_traits_cpu")};
    }
    throw std::runtime_error("this processor supports no variant of ggml's CPU backend");
}

}  // namespace

const CpuBackend& get_cpu_backend() {
    static const CpuBackend backend = load_cpu_backend();
    return backend;
}

std::optional<std::vector<Device>> list_devices(const std::string& backend) {
    if (backend == "cpu") return std::vector{get_cpu_backend().device};
    if (!std::filesystem::exists(get_library_path(backend))) return std::nullopt;
#if defined(__APPLE__)
    // With residency sets, Metal's backend aborts at exit if a buffer is left, and Python need not free them all.
    setenv("GGML_METAL_NO_RESIDENCY", "1", /*overwrite=*/0);
#endif
    return Library(backend).list_devices();
}

}  // namespace audiopy
