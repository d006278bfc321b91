# The plug-in needs only ggml's headers. The tests also link to its libraries.

if(NOT EXISTS "${GGML_SOURCE_DIR}/src/ggml-backend-impl.h")
  message(FATAL_ERROR "GGML_SOURCE_DIR ('${GGML_SOURCE_DIR}') has no src/ggml-backend-impl.h. "
                      "Set it to the ggml folder of your llama.cpp or whisper.cpp, or run scripts/setup.")
endif()

file(READ "${GGML_SOURCE_DIR}/CMakeLists.txt" ggml_project)
foreach(part MAJOR MINOR PATCH)
  string(REGEX MATCH "set\\(GGML_VERSION_${part} ([0-9]+)" unused "${ggml_project}")
  set(ggml_${part} ${CMAKE_MATCH_1})
endforeach()
set(HEXLOOM_GGML_VERSION ${ggml_MAJOR}.${ggml_MINOR}.${ggml_PATCH})
message(STATUS "Building for ggml ${HEXLOOM_GGML_VERSION}")

add_library(hexloom_ggml_headers INTERFACE)
target_include_directories(hexloom_ggml_headers SYSTEM INTERFACE ${GGML_SOURCE_DIR}/include ${GGML_SOURCE_DIR}/src)
target_compile_definitions(hexloom_ggml_headers INTERFACE
  HEXLOOM_GGML_VERSION="${HEXLOOM_GGML_VERSION}" HEXLOOM_GGML_MAJOR=${ggml_MAJOR})

if(HEXLOOM_GGML_LIBRARY_DIR)
  add_library(hexloom_ggml INTERFACE)
  target_link_libraries(hexloom_ggml INTERFACE hexloom_ggml_headers
    ${HEXLOOM_GGML_LIBRARY_DIR}/libggml.so ${HEXLOOM_GGML_LIBRARY_DIR}/libggml-base.so)
  # scripts/setup lays a newer C library beside them, which only its own loader can start.
  file(GLOB loader ${HEXLOOM_GGML_LIBRARY_DIR}/ld-linux*.so.*)
  if(loader)
    target_link_options(hexloom_ggml INTERFACE
      -Wl,--dynamic-linker=${loader} -Wl,--disable-new-dtags -Wl,--allow-shlib-undefined)
  endif()
endif()
