// Device memory that outlives graphs: weights, caches and stream state.
#pragma once

#include "runtime/engine.h"
#include "runtime/tensor_metadata.h"

namespace audiopy {

// A tensor in the memory of an engine's device, usable by any engine of that device. Offsets are in bytes.
class Buffer {
public:
    Buffer(const Engine& engine, ggml_type type, const Shape& shape);

    const ggml_tensor& get_tensor() const { return *tensor_; }
    void write(size_t offset, const void* data, size_t byte_count);
    // `source` may be this buffer if the two ranges are equal or disjoint.
    void copy_from(const Buffer& source, size_t source_offset, size_t offset, size_t byte_count);
    void clear() { ggml_backend_buffer_clear(memory_.get(), 0); }

private:
    ggml_tensor view_bytes(size_t offset, size_t byte_count) const;

    ggml_context_ptr context_;
    ggml_tensor* tensor_;
    ggml_backend_buffer_ptr memory_;
};

}  // namespace audiopy
