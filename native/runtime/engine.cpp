#include "runtime/engine.h"

#include <sys/mman.h>
#include <unistd.h>

#include <stdexcept>

namespace audiopy {

static const Kernels& get_kernels(const std::string& name) {
    for (const InstructionSet* set = list_supported_instruction_sets(); set->name; ++set)
        if (name == set->name) return *set->kernels;
    throw std::invalid_argument("this processor does not support the instruction set " + name);
}

void advise_pages(const AddressRange& range, uintptr_t page_bytes, int advice) {
    const uintptr_t start = (range.start + page_bytes - 1) / page_bytes * page_bytes,
                    stop = range.stop / page_bytes * page_bytes;
    if (start < stop) madvise(reinterpret_cast<void*>(start), stop - start, advice);
}

Engine::Engine(int thread_count, const std::string& instruction_set, const std::optional<Device>& device)
    : is_on_host(!device),
      has_cuda_kernels(device && device->has_cuda_kernels),
      kernels(get_kernels(instruction_set)),
      pool(thread_count),
      backend(ggml_backend_dev_init(device.value_or(get_cpu_backend().device).handle, nullptr)) {
    if (!backend) throw std::runtime_error("ggml failed to initialize the device");
    arena.reset(ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend.get())));
}

// malloc would keep an arena that a worker thread allocated resident after it is freed.
Engine::~Engine() { advise_pages(arena_range, getpagesize(), MADV_DONTNEED); }

}  // namespace audiopy
