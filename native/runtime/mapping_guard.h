// Keeps a read of a truncated memory-mapped file from ending the process with SIGBUS.
#pragma once

#include <cstddef>

namespace audiopy {

// While it exists, a failed read within `size` bytes at the page-aligned `address` replaces that whole read-only
// mapping with zero pages and continues. Any other SIGBUS goes to the previous handler. Destroy it before munmap.
class MappingGuard {
public:
    MappingGuard(const void* address, size_t size);
    MappingGuard(const MappingGuard&) = delete;
    MappingGuard& operator=(const MappingGuard&) = delete;
    ~MappingGuard();

    // Whether the mapping was replaced, which invalidates every result computed from it since the last check.
    bool has_faulted() const;

    struct Slot;

private:
    Slot* slot_;
};

}  // namespace audiopy
