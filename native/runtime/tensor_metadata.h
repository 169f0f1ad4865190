// Shapes and ggml contexts, which describe tensors without holding their data.
#pragma once

#include <ggml-cpp.h>
#include <ggml.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace audiopy {

using Shape = std::vector<int64_t>;  // in numpy order

inline std::array<int64_t, GGML_MAX_DIMS> to_ggml_order(const Shape& shape) {
    if (shape.size() > GGML_MAX_DIMS)
        throw std::invalid_argument("a tensor has at most 4 dimensions, not " + std::to_string(shape.size()));
    std::array<int64_t, GGML_MAX_DIMS> sizes{1, 1, 1, 1};
    std::reverse_copy(shape.begin(), shape.end(), sizes.begin());
    return sizes;
}

inline ggml_context_ptr create_metadata_context(size_t byte_count) {
    return ggml_context_ptr(ggml_init({byte_count, nullptr, /*no_alloc=*/true}));
}

}  // namespace audiopy
