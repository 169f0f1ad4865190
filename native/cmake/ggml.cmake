# Builds ggml for any processor of the target architecture. Each backend is a module that backends.cpp opens at run time.
# Sets GGML_LIBRARIES to the targets to install, and GGML_CPU_VARIANTS to the CPU backend's variants, fastest first.
set(BUILD_SHARED_LIBS ON)
set(GGML_BACKEND_DL ON)
set(GGML_CPU_ALL_VARIANTS ON)
set(GGML_NATIVE OFF)
set(GGML_OPENMP OFF)  # libgomp is not on every system
set(GGML_CPU_REPACK OFF)
set(GGML_BLAS OFF)
set(GGML_CUDA_GRAPHS ON)
set(GGML_CUDA_NCCL OFF)
option(GGML_METAL "Build the Metal backend" OFF)
if(GGML_CUDA AND NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES native)
endif()
set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)  # ggml's option() calls keep the values above
set(CMAKE_PLATFORM_NO_VERSIONED_SONAME ON)  # a wheel cannot hold symbolic links
add_subdirectory("${GGML_SOURCE}" ggml EXCLUDE_FROM_ALL)

# audiopy's kernels do most of the computation, so two variants suffice: one with vector dot products, and the baseline.
if(APPLE AND CMAKE_SYSTEM_PROCESSOR MATCHES "arm64")
  set(GGML_CPU_VARIANTS apple_m1)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  set(GGML_CPU_VARIANTS armv8.2_2 armv8.0_1)
else()
  set(GGML_CPU_VARIANTS haswell x64)
endif()
list(TRANSFORM GGML_CPU_VARIANTS PREPEND ggml-cpu- OUTPUT_VARIABLE GGML_LIBRARIES)
foreach(target ggml-base ggml-cuda ggml-metal)
  if(TARGET ${target})
    list(APPEND GGML_LIBRARIES ${target})
  endif()
endforeach()

if(TARGET ggml-cuda)  # see native/cuda/ops.h
  set(cuda_source "${GGML_SOURCE}/src/ggml-cuda")
  set_source_files_properties("${cuda_source}/opt-step-sgd.cu" TARGET_DIRECTORY ggml-cuda PROPERTIES HEADER_FILE_ONLY ON)
  file(GLOB kernel_sources "${PROJECT_SOURCE_DIR}/native/cuda/*.cu")
  target_sources(ggml-cuda PRIVATE ${kernel_sources})
  set_source_files_properties(${kernel_sources} TARGET_DIRECTORY ggml-cuda PROPERTIES INCLUDE_DIRECTORIES "${cuda_source}")
endif()
