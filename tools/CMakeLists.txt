find_package(CLI11 QUIET)
find_package(nlohmann_json 3.11 QUIET)
if(NOT CLI11_FOUND OR NOT nlohmann_json_FOUND)
  message(STATUS "Not building the hexloom command: it needs CLI11 and nlohmann-json")
  return()
endif()

if(HEXLOOM_GGML_LIBRARY_DIR)
  cmake_path(SET program_dir NORMALIZE ${HEXLOOM_GGML_LIBRARY_DIR}/../bin)
else()
  cmake_path(SET program_dir NORMALIZE ${GGML_SOURCE_DIR}/../build/bin)
endif()
set_property(SOURCE programs.cpp PROPERTY COMPILE_DEFINITIONS
  HEXLOOM_PROGRAM_DIR="${program_dir}" HEXLOOM_MODULES_FROM_BIN="${modules_from_bin}")

# Only the trace reader is worth an optimiser's time.
add_compile_options(-O0)
set_source_files_properties(report/read_trace.cpp PROPERTIES COMPILE_OPTIONS -O1)

file(GLOB tool_sources CONFIGURE_DEPENDS *.cpp bench/*.cpp report/*.cpp)
add_executable(hexloom ${tool_sources})
hexloom_group_sources(hexloom command .)
target_include_directories(hexloom PRIVATE .)
target_compile_definitions(hexloom PRIVATE
  HEXLOOM_VERSION="${PROJECT_VERSION}" HEXLOOM_GGML_VERSION="${HEXLOOM_GGML_VERSION}")
target_link_libraries(hexloom PRIVATE hexloom_engine CLI11::CLI11 nlohmann_json::nlohmann_json)
add_dependencies(hexloom ggml-hexloom hexloom_static hexloom-planner)

file(GLOB planner_sources CONFIGURE_DEPENDS planner/*.cpp)
hexloom_add_module(hexloom-planner ADAPTERS ${adapters} SOURCES ${planner_sources} LIBRARIES nlohmann_json::nlohmann_json)
set_target_properties(hexloom-planner PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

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
