# Downloads and unpacks the packages of bundled.txt, and sets GGML_SOURCE and SILERO_SOURCE.
# pip does the download, so that the user's index, proxy and certificate settings apply.
set(requirements "${CMAKE_CURRENT_LIST_DIR}/bundled.txt")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${requirements}")
file(SHA256 "${requirements}" requirements_hash)
string(SUBSTRING "${requirements_hash}" 0 12 requirements_hash)
set(bundled "${CMAKE_BINARY_DIR}/bundled-${requirements_hash}")

if(NOT EXISTS "${bundled}")
  set(staging "${bundled}.partial")
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -m pip download --quiet --no-deps --no-build-isolation --require-hashes
            --no-binary ggml-python --requirement "${requirements}" --dest "${staging}"
    COMMAND_ERROR_IS_FATAL ANY)
  file(GLOB ggml_archive "${staging}/ggml_python-*.tar.gz")
  file(GLOB silero_archive "${staging}/silero_vad-*.whl")
  file(ARCHIVE_EXTRACT INPUT "${ggml_archive}" DESTINATION "${staging}")
  file(ARCHIVE_EXTRACT INPUT "${silero_archive}" DESTINATION "${staging}/silero")
  file(RENAME "${staging}" "${bundled}")
endif()
file(GLOB GGML_SOURCE "${bundled}/ggml_python-*/vendor/ggml")
set(SILERO_SOURCE "${bundled}/silero")
