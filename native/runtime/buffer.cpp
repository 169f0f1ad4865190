#include "runtime/buffer.h"

#include <new>
#include <stdexcept>
#include <string>

namespace audiopy {

Buffer::Buffer(const Engine& engine, ggml_type type, const Shape& shape)
    : context_(create_metadata_context(ggml_tensor_overhead())),
      tensor_(ggml_new_tensor(context_.get(), type, GGML_MAX_DIMS, to_ggml_order(shape).data())),
      memory_(ggml_backend_alloc_ctx_tensors(context_.get(), engine.backend.get())) {
    if (!memory_) throw std::bad_alloc();
}

ggml_tensor Buffer::view_bytes(size_t offset, size_t byte_count) const {
    if (offset > ggml_nbytes(tensor_) || byte_count > ggml_nbytes(tensor_) - offset)
        throw std::out_of_range("offset=" + std::to_string(offset) + " and byte_count=" + std::to_string(byte_count) +
                                " exceed the buffer of " + std::to_string(ggml_nbytes(tensor_)) + " bytes");
    return {.type = GGML_TYPE_I8,
            .buffer = tensor_->buffer,
            .ne = {static_cast<int64_t>(byte_count), 1, 1, 1},
            .nb = {1, byte_count, byte_count, byte_count},
            .op = GGML_OP_NONE,
            .op_params = {},
            .flags = 0,
            .src = {},
            .view_src = nullptr,
            .view_offs = 0,
            .data = static_cast<std::byte*>(tensor_->data) + offset,
            .name = {},
            .extra = nullptr,
            .padding = {}};
}

void Buffer::write(size_t offset, const void* data, size_t byte_count) {
    ggml_tensor view = view_bytes(offset, byte_count);
    ggml_backend_tensor_set(&view, data, 0, byte_count);
}

void Buffer::copy_from(const Buffer& source, size_t source_offset, size_t offset, size_t byte_count) {
    ggml_tensor source_view = source.view_bytes(source_offset, byte_count),
                destination_view = view_bytes(offset, byte_count);
    if (byte_count && source_view.data != destination_view.data)
        ggml_backend_tensor_copy(&source_view, &destination_view);
}

}  // namespace audiopy
