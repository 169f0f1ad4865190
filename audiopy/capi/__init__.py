"""The C API: a header, and a shared library that embeds this Python."""
