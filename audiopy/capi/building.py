"""Compiles the C library for the current Python environment. The exported functions are parsed from audiopy.h."""

import os
import re
import shutil
import site
import sys
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory

import cffi

from audiopy.errors import AudiopyError
from audiopy.formats.atomic import atomic_write

_HEADER = Path(__file__).with_name("audiopy.h")
_MODULE_NAME = "_audiopy_capi"


def build_library(directory: Path) -> Path:
    """Write libaudiopy.so and its header to `directory`, and return the library's path."""
    # Py_ENABLE_SHARED is unreliable: conda-forge's interpreter is statically linked, but also ships a shared libpython.
    library_directory = Path(sysconfig.get_config_var("LIBDIR"))
    if not (library_directory / f"libpython{sysconfig.get_config_var('LDVERSION')}.so").exists():
        raise AudiopyError(f"{sys.executable} has no shared libpython to embed: use one built with --enable-shared")
    directory.mkdir(parents=True, exist_ok=True)
    library = directory / "libaudiopy.so"
    with TemporaryDirectory() as build_directory, atomic_write(library) as temporary_path:
        try:
            shutil.copy(
                _create_builder(str(library_directory)).compile(build_directory, target=library.name), temporary_path
            )
        except cffi.VerificationError as error:
            raise AudiopyError(f"compiling needs a C compiler and Python's headers ({error})") from error
    shutil.copy(_HEADER, directory)
    return library


def _create_builder(library_directory: str) -> cffi.FFI:
    header = re.sub(r"/\*.*?\*/", "", _HEADER.read_text(encoding="utf-8"), flags=re.DOTALL)
    functions = re.findall(r"audiopy_status audiopy_(\w+)\((.*?)\);", header, flags=re.DOTALL)

    builder = cffi.FFI()
    builder.cdef("".join(re.findall(r"typedef (?:enum \{.*?\}|\w+) \w+;", header, flags=re.DOTALL)))
    builder.cdef("void set_last_error(const char *message);")
    for name, parameters in functions:
        builder.cdef(f'extern "Python" audiopy_status python_{name}({parameters});')
    builder.embedding_api("")
    builder.embedding_init_code("import audiopy.capi.functions")
    builder.set_source(
        _MODULE_NAME,
        _HEADER.with_name("startup.c").read_text(encoding="utf-8")
        + "".join(_generate_export(*function) for function in functions),
        define_macros=[
            ("PYTHON_EXECUTABLE", '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(sys.executable)) + '"'),
            ("USER_SITE_DIRECTORY", str(int(bool(site.ENABLE_USER_SITE)))),
        ],
        include_dirs=[str(_HEADER.parent)],
        library_dirs=[library_directory],
        runtime_library_dirs=[library_directory],
        extra_link_args=["-Wl,-z,nodelete"],  # Python cannot be unloaded, so dlclose must not unmap the library
    )
    return builder


def _generate_export(name: str, parameters: str) -> str:
    arguments = ", ".join(re.findall(r"(\w+)(?:,|$)", parameters))
    return f"""
static audiopy_status python_{name}({parameters});
audiopy_status audiopy_{name}({parameters}) {{ return begin_call() ? python_{name}({arguments}) : AUDIOPY_FAILED; }}
"""
