# An adapter needs only ggml's headers. The tests also link to its libraries.

function(hexloom_add_ggml_headers target source_dir version)
  add_library(${target} INTERFACE)
  target_include_directories(${target} SYSTEM INTERFACE ${source_dir}/include ${source_dir}/src)
  target_compile_definitions(${target} INTERFACE HEXLOOM_GGML_VERSION="${version}")
endfunction()

# Adds the targets NAME_headers and, given a folder of libraries, NAME. Sets NAME_version.
function(hexloom_add_ggml name source_dir library_dir)
  if(NOT EXISTS "${source_dir}/src/ggml-backend-impl.h")
    message(FATAL_ERROR "GGML_SOURCE_DIR ('${source_dir}') has no src/ggml-backend-impl.h. "
                        "Set it to the ggml folder of your llama.cpp or whisper.cpp, or run scripts/setup.")
  endif()
  file(READ "${source_dir}/CMakeLists.txt" ggml_project)
  foreach(part MAJOR MINOR PATCH)
    string(REGEX MATCH "set\\(GGML_VERSION_${part} ([0-9]+)" unused "${ggml_project}")
    set(${part} ${CMAKE_MATCH_1})
  endforeach()
  set(${name}_version ${MAJOR}.${MINOR}.${PATCH} PARENT_SCOPE)
  hexloom_add_ggml_headers(${name}_headers ${source_dir} ${MAJOR}.${MINOR}.${PATCH})
  target_compile_definitions(${name}_headers INTERFACE HEXLOOM_GGML_MAJOR=${MAJOR})

  if(library_dir)
    add_library(${name} INTERFACE)
    target_link_libraries(${name} INTERFACE ${name}_headers ${library_dir}/libggml.so ${library_dir}/libggml-base.so)
    if(MAJOR GREATER 0) # the tests call what 0.27 has too
      target_compile_options(${name} INTERFACE -Wno-deprecated-declarations)
    endif()
    # scripts/setup lays a newer C library beside them, which only its own loader can start.
    file(GLOB loader ${HEXLOOM_GGML_LIBRARY_DIR}/ld-linux*.so.*)
    if(loader)
      target_link_options(${name} INTERFACE
        -Wl,--dynamic-linker=${loader} -Wl,--disable-new-dtags -Wl,--allow-shlib-undefined)
    endif()
  endif()
endfunction()

# A project that has added ggml, llama.cpp or whisper.cpp before Hexloom need not name its source.
if(NOT GGML_SOURCE_DIR AND NOT HEXLOOM_GGML_PREFIX AND TARGET ggml-base)
  get_target_property(GGML_SOURCE_DIR ggml-base SOURCE_DIR)
  cmake_path(GET GGML_SOURCE_DIR PARENT_PATH GGML_SOURCE_DIR)
endif()

set(HEXLOOM_GGML_VERSION "0.9.5 to 1.x")
if(GGML_SOURCE_DIR)
  hexloom_add_ggml(hexloom_ggml "${GGML_SOURCE_DIR}" "${HEXLOOM_GGML_LIBRARY_DIR}")
  set(HEXLOOM_GGML_VERSION ${hexloom_ggml_version})
  message(STATUS "Building for ggml ${HEXLOOM_GGML_VERSION}")
elseif(HEXLOOM_ADAPTERS AND NOT HEXLOOM_ADAPTERS STREQUAL all)
  string(JOIN ", " HEXLOOM_GGML_VERSION ${HEXLOOM_ADAPTERS})
endif()
