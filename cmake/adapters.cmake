# src/adapter is compiled once for each layout of ggml's structs that a library is to serve.
# The adapter `own` is for GGML_SOURCE_DIR. The stock ones are these, each with a version that has
# its layout; ggml_headers.py writes their headers.

set(stock_adapters 0.9 0.25 0.27 1.0 ollama)
set(stock_versions 0.9.8 0.25.3 0.27.0 1.0.0 0.9.8+ollama)

set(HEXLOOM_ADAPTERS "" CACHE STRING
  "Stock adapters to add to that for GGML_SOURCE_DIR: some of ${stock_adapters}, or all, which is the default without GGML_SOURCE_DIR")
set(adapters ${HEXLOOM_ADAPTERS})
if(adapters STREQUAL all OR NOT (adapters OR GGML_SOURCE_DIR))
  set(adapters ${stock_adapters})
endif()
if(GGML_SOURCE_DIR)
  list(PREPEND adapters own)
endif()
string(JOIN ", " names ${adapters})
message(STATUS "Building the adapters ${names}")

file(GLOB_RECURSE adapter_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/adapter/*.cpp)
list(FILTER adapter_sources EXCLUDE REGEX "/plugin.cpp$")

function(hexloom_add_stock_headers name target)
  list(FIND stock_adapters ${name} index)
  if(index EQUAL -1)
    message(FATAL_ERROR "HEXLOOM_ADAPTERS has '${name}'; the stock adapters are ${stock_adapters}.")
  endif()
  list(GET stock_versions ${index} version)
  find_package(Python 3.9 REQUIRED COMPONENTS Interpreter)
  set(folder ${PROJECT_BINARY_DIR}/ggml-headers/${name})
  set(script ${PROJECT_SOURCE_DIR}/cmake/ggml_headers.py)
  file(MAKE_DIRECTORY ${folder}/include ${folder}/src)
  add_custom_command(OUTPUT ${folder}/stamp DEPENDS ${script} VERBATIM
    BYPRODUCTS ${folder}/include/ggml-backend.h ${folder}/src/ggml-backend-impl.h
    COMMAND ${Python_EXECUTABLE} ${script} ${name} ${folder}
    COMMAND ${CMAKE_COMMAND} -E touch ${folder}/stamp
    COMMENT "Getting the headers for the adapter ${name}")
  add_custom_target(get-${target} DEPENDS ${folder}/stamp)
  hexloom_add_ggml_headers(${target} ${folder} ${version})
  add_dependencies(${target} get-${target})
endfunction()

# Makes an adapter's object library, without an entry point, unless it is there. Sets `adapter` to it.
function(hexloom_add_adapter name)
  string(MAKE_C_IDENTIFIER "hexloom_adapter_${name}" target)
  set(adapter ${target} PARENT_SCOPE)
  if(TARGET ${target})
    return()
  endif()
  set(headers hexloom_ggml_headers)
  if(NOT name STREQUAL own)
    set(headers ${target}_headers)
    hexloom_add_stock_headers(${name} ${headers})
  endif()
  add_library(${target} OBJECT EXCLUDE_FROM_ALL ${adapter_sources})
  hexloom_group_sources(${target} adapter .)
  target_link_libraries(${target} PUBLIC ${headers})
  target_compile_definitions(${target} INTERFACE HEXLOOM_ADAPTER=${target})
  if(NOT name STREQUAL own)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON EXPORT_COMPILE_COMMANDS OFF)
  endif()
endfunction()

# Compiles SOURCES, which define HEXLOOM_ADAPTER (see src/adapter/plugin.cpp), for each of ADAPTERS.
# Sets NAME_sources to what a library needs of them, and NAME_needs to the targets that make that.
function(hexloom_add_backend name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "ADAPTERS;SOURCES")
  list(LENGTH arg_ADAPTERS count)
  foreach(one ${arg_ADAPTERS})
    hexloom_add_adapter(${one})
    set(entry ${name}_${adapter})
    add_library(${entry} OBJECT EXCLUDE_FROM_ALL ${arg_SOURCES})
    hexloom_group_sources(${entry} entry .)
    target_link_libraries(${entry} PRIVATE ${adapter})
    if(NOT one STREQUAL own)
      set_target_properties(${entry} PROPERTIES UNITY_BUILD ON EXPORT_COMPILE_COMMANDS OFF)
    endif()
    if(count EQUAL 1)
      list(APPEND sources $<TARGET_OBJECTS:${entry}> $<TARGET_OBJECTS:${adapter}>)
      list(APPEND needs ${entry})
    else()
      # Whatever depends on ggml's headers has ggml in its name, or is the planner's.
      hexloom_isolate(${entry} WITH ${adapter} ONLY *ggml* *7hexloom5tools*)
      list(APPEND sources ${${entry}_object})
      list(APPEND needs isolate-${entry})
    endif()
    string(APPEND declarations "extern \"C\" const hexloom::loader::Adapter ${adapter};\n")
    string(APPEND addresses "&${adapter}, ")
  endforeach()
  set(list ${CMAKE_CURRENT_BINARY_DIR}/${name}_adapters.cpp)
  file(CONFIGURE OUTPUT ${list} CONTENT "#include \"loader/adapter.h\"\n${declarations}namespace hexloom::loader {
constexpr const Adapter* listed[] = {${addresses}};\nconst Module this_module{\"${name}\", listed};\n}\n")
  set(${name}_sources ${sources} ${list} PARENT_SCOPE)
  set(${name}_needs ${needs} PARENT_SCOPE)
endfunction()

# A module for GGML_BACKEND_PATH, with the arguments of hexloom_add_backend, whose variables it sets.
macro(hexloom_add_module name)
  hexloom_add_backend(${name} ${ARGN})
  add_library(${name} MODULE ${${name}_sources})
  add_dependencies(${name} ${${name}_needs})
  target_link_libraries(${name} PRIVATE hexloom_loader hexloom_plugin_loader hexloom_engine)
  if(WIN32)
    target_sources(${name} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/windows/exports.def)
  else()
    target_link_options(${name} PRIVATE
      LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map,-z,nodelete,--gc-sections)
    if(NOT HEXLOOM_SANITIZE) # an undefined function of ggml's needs a line in src/loader/imports.def
      target_link_options(${name} PRIVATE LINKER:-z,defs)
    endif()
  endif()
endmacro()

set(loader ${PROJECT_SOURCE_DIR}/src/loader)
add_library(hexloom_loader OBJECT EXCLUDE_FROM_ALL ${loader}/start.cpp)
add_library(hexloom_plugin_loader OBJECT EXCLUDE_FROM_ALL
  ${loader}/find_ggml.cpp ${loader}/imports.cpp ${loader}/plugin.cpp)
target_compile_definitions(hexloom_plugin_loader PRIVATE HEXLOOM_VERSION="${PROJECT_VERSION}")
target_compile_options(hexloom_plugin_loader PRIVATE -fno-lto)
hexloom_group_sources(hexloom_plugin_loader loader .)
