// Temporary memory for kernels, allocated from the thread pool's scratch buffer.
#pragma once

#include <cstddef>

#include "runtime/thread_pool.h"

namespace audiopy {
namespace {

// Allocates typed, cache-line-aligned arrays from the buffer at `base`. With a null `base` it only counts bytes.
struct BumpAllocator {
    std::byte* base = nullptr;
    size_t used_bytes = 0;

    template <class T>
    T* allocate(size_t element_count) {
        T* array = base ? reinterpret_cast<T*>(base + used_bytes) : nullptr;
        used_bytes += (element_count * sizeof(T) + 63) / 64 * 64;
        return array;
    }
};

// Reserves `workspace_count` instances of Workspace(allocator, sizes...) in the pool's scratch memory, and returns a
// function from an index to that instance.
template <class Workspace, class... Sizes>
auto allocate_workspaces(ThreadPool& pool, int workspace_count, Sizes... sizes) {
    BumpAllocator size_counter;
    (void)Workspace(size_counter, sizes...);
    return [base = pool.reserve_scratch(size_counter.used_bytes * workspace_count), stride = size_counter.used_bytes,
            sizes...](int index) {
        BumpAllocator allocator{base + stride * index};
        return Workspace(allocator, sizes...);
    };
}

}  // namespace
}  // namespace audiopy
