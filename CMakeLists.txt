cmake_minimum_required(VERSION 3.21)
project(audiopy LANGUAGES C CXX)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)  # a GPU build finds the toolkit that it was built with
if(APPLE)
  set(CMAKE_INSTALL_RPATH "@loader_path")
else()
  set(CMAKE_INSTALL_RPATH "$ORIGIN")
endif()

set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)
include(native/cmake/bundled.cmake)
include(native/cmake/ggml.cmake)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
include(CheckCXXCompilerFlag)
include_directories(native SYSTEM "${GGML_SOURCE}/include" "${GGML_SOURCE}/src")
add_compile_options(-Wall -Wextra)

pybind11_add_module(_native NO_EXTRAS
  native/bindings/cross_attention_ops.cpp native/bindings/cuda_ops.cpp native/bindings/devices.cpp
  native/bindings/engine.cpp native/bindings/ggml_ops.cpp native/bindings/ggml_type_ops.cpp
  native/bindings/kernel_ops.cpp native/bindings/kernel_parameters.cpp native/bindings/module.cpp
  native/bindings/sequence_ops.cpp
  native/runtime/backends.cpp native/runtime/buffer.cpp native/runtime/engine.cpp native/runtime/file_rows.cpp
  native/runtime/graph.cpp native/runtime/thread_pool.cpp
  native/kernels/dispatch.cpp)
target_sources(_native PRIVATE native/bindings/mapping_guard.cpp native/runtime/mapping_guard.cpp)
find_package(Threads REQUIRED)
target_link_libraries(_native PRIVATE ggml-base Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(_native ${GGML_LIBRARIES})
list(JOIN GGML_CPU_VARIANTS "\", \"" quoted_variants)
set_source_files_properties(native/runtime/backends.cpp
  PROPERTIES COMPILE_DEFINITIONS "AUDIOPY_CPU_VARIANTS=\"${quoted_variants}\"")

# Compiles the kernels for the instruction set `name`. The other arguments are its compiler flags.
function(add_kernels name)
  add_library(${name} OBJECT native/kernels/instantiate.cpp)
  target_compile_definitions(${name} PRIVATE AUDIOPY_ISA=${name})
  # With no implicit fused multiply-adds, a row's result is the same on every path through a kernel.
  target_compile_options(${name} PRIVATE -O3 -ffp-contract=off -fno-math-errno ${ARGN})
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC's own AVX-512 headers trigger these warnings.
    target_compile_options(${name} PRIVATE -Wno-uninitialized -Wno-maybe-uninitialized -Wno-ignored-attributes)
  endif()
  target_compile_definitions(_native PRIVATE AUDIOPY_HAS_${name})
  target_link_libraries(_native PRIVATE ${name})
endfunction()

add_kernels(plain -DAUDIOPY_PLAIN)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(avx2 -march=haswell)
  add_kernels(avx512_vnni -march=cascadelake -mprefer-vector-width=512)
  check_cxx_compiler_flag(-mavxvnni COMPILER_HAS_AVX_VNNI)
  if(COMPILER_HAS_AVX_VNNI)
    add_kernels(avx_vnni -march=haswell -mavxvnni)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_kernels(neon_dotprod -march=armv8.2-a+dotprod)
endif()

install(TARGETS _native ${GGML_LIBRARIES} LIBRARY DESTINATION audiopy/backend)
install(FILES "${GGML_SOURCE}/LICENSE" DESTINATION audiopy/backend RENAME LICENSE.ggml)
install(FILES "${SILERO_SOURCE}/silero_vad/data/silero_vad_16k_op15.onnx" DESTINATION audiopy/audio RENAME silero_vad.onnx)
file(GLOB silero_license "${SILERO_SOURCE}/*.dist-info/licenses/LICENSE")
install(FILES "${silero_license}" DESTINATION audiopy/audio RENAME LICENSE.silero_vad)
