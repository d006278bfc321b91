find_package(CLI11 QUIET)
if(NOT CLI11_FOUND)
  message(STATUS "Not building the hexloom command: it needs CLI11")
  return()
endif()

if(WIN32 AND CMAKE_CROSSCOMPILING) # its folder has the build machine's C library too
  find_path(HEXLOOM_CLI11_INCLUDE_DIR CLI/CLI.hpp REQUIRED PATHS /usr/include)
  hexloom_borrow_headers(${HEXLOOM_CLI11_INCLUDE_DIR}/CLI)
  set_target_properties(CLI11::CLI11 PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "")
endif()

if(HEXLOOM_GGML_LIBRARY_DIR)
  cmake_path(SET program_dir NORMALIZE ${HEXLOOM_GGML_LIBRARY_DIR}/../bin)
elseif(GGML_SOURCE_DIR OR NOT WIN32)
  cmake_path(SET program_dir NORMALIZE ${GGML_SOURCE_DIR}/../build/bin)
endif()
set_property(SOURCE programs.cpp PROPERTY COMPILE_DEFINITIONS
  HEXLOOM_PROGRAM_DIR="${program_dir}" HEXLOOM_MODULES_FROM_BIN="${modules_from_bin}")

# Only the trace reader is worth an optimiser's time.
add_compile_options(-O0)
set_source_files_properties(report/read_trace.cpp PROPERTIES COMPILE_OPTIONS -O1)

file(GLOB tool_sources CONFIGURE_DEPENDS *.cpp ${os}/*.cpp bench/*.cpp report/*.cpp)
add_executable(hexloom ${tool_sources})
hexloom_group_sources(hexloom command .)
target_include_directories(hexloom PRIVATE .)
target_compile_definitions(hexloom PRIVATE
  HEXLOOM_VERSION="${PROJECT_VERSION}" HEXLOOM_GGML_VERSION="${HEXLOOM_GGML_VERSION}")
target_link_libraries(hexloom PRIVATE hexloom_engine CLI11::CLI11)
add_dependencies(hexloom ggml-hexloom hexloom_static hexloom-planner)

file(GLOB planner_sources CONFIGURE_DEPENDS planner/*.cpp)
hexloom_add_module(hexloom-planner ADAPTERS ${adapters} SOURCES ${planner_sources})
set_target_properties(hexloom-planner PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(WIN32)
  enable_language(RC)
  target_sources(hexloom PRIVATE windows/hexloom.rc)
  set_property(SOURCE windows/hexloom.rc PROPERTY OBJECT_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/windows/hexloom.manifest)

  set(borrowed environment library modules path win32)
  list(TRANSFORM borrowed REPLACE .+ ${PROJECT_SOURCE_DIR}/src/os/windows/\\0.cpp)
  add_library(hexloom-logits MODULE preload/windows/logits.cpp ${borrowed} ../cmake/windows/exports.def)
  hexloom_group_sources(hexloom-logits logits "\\.cpp$")
  target_include_directories(hexloom-logits PRIVATE .)
  set_target_properties(hexloom-logits PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/preload)
  add_dependencies(hexloom hexloom-logits)
  return()
endif()

foreach(name llama-hook logits no-weights)
  string(REPLACE - _ source preload/${name}.cpp)
  add_library(hexloom-${name} MODULE ${source})
  target_include_directories(hexloom-${name} PRIVATE .)
  set_target_properties(hexloom-${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/preload LINK_LIBRARIES "${CMAKE_DL_LIBS}")
  target_compile_options(hexloom-${name} PRIVATE -fno-exceptions)
  target_link_options(hexloom-${name} PRIVATE LINKER:--as-needed)
  add_dependencies(hexloom hexloom-${name})
endforeach()
target_link_options(hexloom-llama-hook PRIVATE LINKER:-Bsymbolic)
