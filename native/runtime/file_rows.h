// Reads single rows of a large table with pread. Accessing them through the mapping would also make the neighboring
// pages resident: about 200 MB for 400 rows of a vocabulary-sized table.
#pragma once

#include <cstddef>
#include <cstdint>

namespace audiopy {

struct FileRows {
    int descriptor;
    int64_t offset;
    int64_t row_bytes;
    int64_t row_count;

    // Returns false if `row` is out of range or the file has been truncated.
    bool read_row(int64_t row, void* destination) const;
};

}  // namespace audiopy
