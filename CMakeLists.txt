cmake_minimum_required(VERSION 3.25)
if(SKBUILD AND NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  # The kernels are tuned with clang 19. Not every system puts the version in its name.
  function(hexloom_is_clang_19_or_later fits compiler)
    execute_process(COMMAND ${compiler} -dumpversion OUTPUT_VARIABLE version ERROR_QUIET)
    if(NOT version VERSION_GREATER_EQUAL 19)
      set(${fits} FALSE PARENT_SCOPE)
    endif()
  endfunction()
  find_program(clang NAMES clang++-19 clang++ VALIDATOR hexloom_is_clang_19_or_later)
  if(clang)
    set(CMAKE_CXX_COMPILER ${clang})
  endif()
endif()
project(Hexloom VERSION 0.2.0 LANGUAGES CXX DESCRIPTION "A ggml backend for Hexagon NPUs and host vector units")

set(GGML_SOURCE_DIR "" CACHE PATH "A ggml source (with include/ and src/) to build an adapter for")
set(HEXLOOM_GGML_PREFIX "" CACHE STRING "What the app's ggml has before its symbols, such as lm_; builds only libhexloom.a")
set(HEXLOOM_GGML_LIBRARY_DIR "" CACHE PATH "ggml's libraries of that version, for the tests")
option(HEXLOOM_TESTS "Build the tests and benchmarks" OFF)
set(HEXLOOM_SANITIZE "" CACHE STRING "A list for -fsanitize")

if(NOT PROJECT_IS_TOP_LEVEL)
  add_compile_options(-O2) # unoptimised kernels are of no use even to an app that is being debugged
elseif(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# In its depend mode, ccache needs no run of the preprocessor.
find_program(HEXLOOM_CCACHE ccache NO_CMAKE_FIND_ROOT_PATH)
if(HEXLOOM_CCACHE AND PROJECT_IS_TOP_LEVEL AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_DEPEND=1 ${HEXLOOM_CCACHE})
endif()

set(HEXLOOM_WARNINGS -Wall -Wextra -Wno-missing-field-initializers -Wno-psabi)
add_compile_options(${HEXLOOM_WARNINGS})
if(HEXLOOM_SANITIZE)
  add_compile_options(-fsanitize=${HEXLOOM_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  # Optimising instrumented host code takes far longer than the tests spend in it.
  add_compile_options(-O0)
  add_link_options(-fsanitize=${HEXLOOM_SANITIZE})
endif()
include_directories(src)

include(GNUInstallDirs)
file(RELATIVE_PATH modules_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/hexloom)
find_package(Threads REQUIRED)
set(os posix) # the folder of src/os and of tools that is built
if(WIN32)
  include(cmake/windows/build.cmake)
elseif(ANDROID)
  include(cmake/android.cmake)
endif()
include(cmake/unity.cmake)
include(cmake/isolate.cmake)
include(cmake/headers.cmake)
include(cmake/ggml.cmake)
include(cmake/kernels.cmake)
include(cmake/hexagon.cmake)

# The engine knows no ggml, and is compiled once.
file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS src/os/${os}/*.cpp src/host/*.cpp)
file(GLOB shared_os_sources CONFIGURE_DEPENDS src/os/*.cpp)
file(GLOB target_sources CONFIGURE_DEPENDS src/targets/*.cpp src/targets/cpu/*.cpp src/targets/checked/*.cpp
  src/targets/auto/*.cpp src/targets/hexagon/host/*.cpp)
add_library(hexloom_host OBJECT ${host_sources} ${shared_os_sources} ${target_sources} src/device/exec/decode.cpp)
hexloom_group_sources(hexloom_host ${os} /src/os/ kernels /src/host/kernels/
  plan "/src/host/(graph|estimate|solve|fuse|plan)/" runtime "/src/host/(runtime|trace)/" targets .)

set_source_files_properties(src/targets/auto/auto.cpp PROPERTIES COMPILE_DEFINITIONS HEXLOOM_VERSION="${PROJECT_VERSION}")
# These read one small file and a few variables. Their libraries take far longer to optimise than to run.
set_source_files_properties(src/host/profile/profile_json.cpp src/host/options/option_table.cpp
  PROPERTIES COMPILE_OPTIONS -O0)

hexloom_add_kernels(checked)
add_library(hexloom_engine INTERFACE)
target_link_libraries(hexloom_engine INTERFACE
  $<TARGET_OBJECTS:hexloom_host> $<TARGET_OBJECTS:hexloom_checked> hexloom_text Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(hexloom_engine hexloom_host hexloom_checked)
set(engine_objects $<TARGET_OBJECTS:hexloom_host> $<TARGET_OBJECTS:hexloom_checked> $<TARGET_OBJECTS:hexloom_text>)
foreach(isa ${HEXLOOM_ISAS})
  hexloom_add_kernels(${isa})
  hexloom_isolate_isa(hexloom_${isa} ${isa})
  target_link_libraries(hexloom_engine INTERFACE hexloom_${isa}_isolated)
  add_dependencies(hexloom_engine isolate-hexloom_${isa})
  list(APPEND engine_objects ${hexloom_${isa}_object})
  set_property(SOURCE src/targets/cpu/instruction_sets.cpp APPEND PROPERTY COMPILE_DEFINITIONS HEXLOOM_HAS_${isa})
endforeach()

# An adapter is all that depends on a version of ggml.
include(cmake/adapters.cmake)
hexloom_add_module(ggml-hexloom ADAPTERS ${adapters} SOURCES src/adapter/plugin.cpp)

# For programs that link ggml themselves.
add_library(hexloom_static STATIC src/loader/linked.cpp ${ggml-hexloom_sources} ${engine_objects}
  $<TARGET_OBJECTS:hexloom_loader>)
add_library(Hexloom::hexloom ALIAS hexloom_static)
add_dependencies(hexloom_static ${ggml-hexloom_needs} hexloom_engine)
set_target_properties(hexloom_static PROPERTIES OUTPUT_NAME hexloom)
target_include_directories(hexloom_static PUBLIC include)
target_link_libraries(hexloom_static INTERFACE $<TARGET_NAME_IF_EXISTS:ggml> Threads::Threads ${CMAKE_DL_LIBS})

if(HEXLOOM_GGML_PREFIX)
  include(cmake/prefix.cmake)
  hexloom_prefix_ggml_calls(hexloom_static "${HEXLOOM_GGML_PREFIX}")
endif()

if(NOT PROJECT_IS_TOP_LEVEL OR HEXLOOM_GGML_PREFIX)
  set_target_properties(ggml-hexloom PROPERTIES EXCLUDE_FROM_ALL ON)
  return()
endif()

# The engine with the first adapter, for the tests and benchmarks.
list(GET adapters 0 first_adapter)
hexloom_add_adapter(${first_adapter})
add_library(hexloom_core INTERFACE)
target_link_libraries(hexloom_core INTERFACE ${adapter} $<TARGET_OBJECTS:${adapter}> hexloom_engine)

add_subdirectory(tools)
if(WIN32)
  include(cmake/windows/package.cmake)
else()
  include(cmake/package.cmake)
endif()

option(HEXLOOM_REPLAY "Build the program through which the tests run Arm kernels under an emulator" OFF)
if(HEXLOOM_REPLAY)
  add_subdirectory(tests/neon)
endif()

if(HEXLOOM_TESTS AND WIN32)
  enable_testing()
  add_subdirectory(tests/windows)
elseif(HEXLOOM_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tests/link_order)
  if(NOT HEXLOOM_SANITIZE)
    add_subdirectory(tests/versions)
  endif()
  add_subdirectory(bench)
endif()

# What scripts/setup builds: the product, and what the other scripts run it with.
get_directory_property(product BUILDSYSTEM_TARGETS)
list(FILTER product INCLUDE REGEX "^link-libhexloom|^link-hexloom-emulated$")
add_custom_target(hexloom-product)
foreach(target ggml-hexloom hexloom_static hexloom hexloom-limits hexloom-counting ${product} drain-log)
  if(TARGET ${target})
    add_dependencies(hexloom-product ${target})
  endif()
endforeach()
