// The resources on which graphs run.
#pragma once

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>

#include <cstdint>
#include <optional>
#include <string>

#include "kernels/kernels.h"
#include "runtime/backends.h"

namespace audiopy {

struct AddressRange {
    uintptr_t start, stop;
};

// Applies madvise to the whole pages of size `page_bytes` within `range`.
void advise_pages(const AddressRange& range, uintptr_t page_bytes, int advice);

// A thread pool, a kernel table and one activation arena, which the engine's graphs share. It runs one graph at a time.
struct Engine {
    Engine(int thread_count, const std::string& instruction_set, const std::optional<Device>& device);
    ~Engine();

    // Without a device, graphs may contain the CPU kernels and point into host memory.
    const bool is_on_host;
    const bool has_cuda_kernels;
    const Kernels& kernels;
    ThreadPool pool;
    ggml_backend_ptr backend;
    ggml_gallocr_ptr arena;
    AddressRange arena_range{};     // empty on a device
    uint64_t arena_generation = 1;  // increments whenever the arena is reallocated
};

}  // namespace audiopy
