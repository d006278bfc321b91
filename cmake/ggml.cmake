# The plug-in needs only ggml's headers. The tests also link to its libraries.

if(NOT EXISTS "${GGML_SOURCE_DIR}/src/ggml-backend-impl.h")
  message(FATAL_ERROR "GGML_SOURCE_DIR ('${GGML_SOURCE_DIR}') has no src/ggml-backend-impl.h. "
                      "Set it to the ggml folder of your llama.cpp or whisper.cpp, or run scripts/setup.")
endif()

# Adds the targets NAME_headers and, given a folder of libraries, NAME. Sets NAME_version.
function(hexloom_add_ggml name source_dir library_dir)
  file(READ "${source_dir}/CMakeLists.txt" ggml_project)
  foreach(part MAJOR MINOR PATCH)
    string(REGEX MATCH "set\\(GGML_VERSION_${part} ([0-9]+)" unused "${ggml_project}")
    set(${part} ${CMAKE_MATCH_1})
  endforeach()
  set(${name}_version ${MAJOR}.${MINOR}.${PATCH} PARENT_SCOPE)

  add_library(${name}_headers INTERFACE)
  target_include_directories(${name}_headers SYSTEM INTERFACE ${source_dir}/include ${source_dir}/src)
  target_compile_definitions(${name}_headers INTERFACE
    HEXLOOM_GGML_VERSION="${MAJOR}.${MINOR}.${PATCH}" HEXLOOM_GGML_MAJOR=${MAJOR})

  if(library_dir)
    add_library(${name} INTERFACE)
    target_link_libraries(${name} INTERFACE ${name}_headers ${library_dir}/libggml.so ${library_dir}/libggml-base.so)
    # scripts/setup lays a newer C library beside them, which only its own loader can start.
    file(GLOB loader ${HEXLOOM_GGML_LIBRARY_DIR}/ld-linux*.so.*)
    if(loader)
      target_link_options(${name} INTERFACE
        -Wl,--dynamic-linker=${loader} -Wl,--disable-new-dtags -Wl,--allow-shlib-undefined)
    endif()
  endif()
endfunction()

hexloom_add_ggml(hexloom_ggml "${GGML_SOURCE_DIR}" "${HEXLOOM_GGML_LIBRARY_DIR}")
set(HEXLOOM_GGML_VERSION ${hexloom_ggml_version})
message(STATUS "Building for ggml ${HEXLOOM_GGML_VERSION}")
