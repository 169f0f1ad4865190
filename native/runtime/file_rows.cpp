#include "runtime/file_rows.h"

#include <unistd.h>

#include <cerrno>

namespace audiopy {

bool FileRows::read_row(int64_t row, void* destination) const {
    if (row < 0 || row >= row_count) return false;
    ssize_t bytes_read;
    do {
        bytes_read = pread(descriptor, destination, row_bytes, offset + row * row_bytes);
    } while (bytes_read < 0 && errno == EINTR);
    return bytes_read == row_bytes;
}

}  // namespace audiopy
