# The Hexagon build of src/device, with clang and lld alone. It makes, beside the plug-in:
#
#   hexloom-emulated              a Linux program for qemu-hexagon
#   libhexloom_v73_skel.so, ...   the device library for each version, with qfloat and HMX
#   libhexloom_scalar_skel.so     the device library with the emulated program's kernels, for a chip
#                                 whose qfloat fails the self-test

set_property(SOURCE src/targets/hexagon/host/transport.cpp PROPERTY COMPILE_DEFINITIONS
  HEXLOOM_MODULES_FROM_BIN="${modules_from_bin}")

option(HEXLOOM_HEXAGON "Build the code that runs on Hexagon" ON)
set(HEXLOOM_HEXAGON_VERSIONS all CACHE STRING
  "The device libraries to build: a list such as v68;v73, or all that the compiler knows")
if(NOT HEXLOOM_HEXAGON OR HEXLOOM_SANITIZE)
  return()
endif()

function(hexagon_accepts compiler result)
  execute_process(COMMAND ${compiler} --target=hexagon -mhvx ${ARGN} -x c -c /dev/null -o /dev/null
    RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
  string(COMPARE EQUAL "${status}" 0 known)
  set(${result} ${known} PARENT_SCOPE)
endfunction()

function(hexagon_validate result compiler)
  hexagon_accepts(${compiler} known -mv73)
  set(${result} ${known} PARENT_SCOPE)
endfunction()

find_program(HEXLOOM_HEXAGON_CXX NAMES clang++-19 clang++ clang++-22 VALIDATOR hexagon_validate NO_CMAKE_FIND_ROOT_PATH)
find_program(HEXLOOM_HEXAGON_LD NAMES ld.lld-19 ld.lld ld.lld-22 NO_CMAKE_FIND_ROOT_PATH)
if(NOT HEXLOOM_HEXAGON_CXX OR NOT HEXLOOM_HEXAGON_LD)
  message(STATUS "Leaving out the Hexagon code: it needs lld, and a clang that knows Hexagon v73")
  return()
endif()

find_program(HEXLOOM_HEXAGON_LATER_CXX NAMES clang++-22 clang++ NO_CMAKE_FIND_ROOT_PATH
  DOC "The clang for those versions that HEXLOOM_HEXAGON_CXX does not know")

# Sets `result` to the first compiler that knows a version, or to nothing.
function(hexagon_compiler version result)
  set(${result} "" PARENT_SCOPE)
  foreach(compiler ${HEXLOOM_HEXAGON_CXX} ${HEXLOOM_HEXAGON_LATER_CXX})
    hexagon_accepts(${compiler} known -m${version})
    if(known)
      set(${result} ${compiler} PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

set(hexagon_versions ${HEXLOOM_HEXAGON_VERSIONS})
if(hexagon_versions STREQUAL all)
  set(hexagon_versions v68 v69 v73)
  foreach(version v75 v79 v81)
    hexagon_compiler(${version} compiler)
    if(compiler)
      list(APPEND hexagon_versions ${version})
    endif()
  endforeach()
endif()
string(JOIN ", " hexagon_builds "the emulator" ${hexagon_versions})
message(STATUS "Building Hexagon code for ${hexagon_builds}")

set(hexagon_flags --target=hexagon -std=c++20 -O2 -fPIC -G0 -ffreestanding -nostdlibinc -nostdinc++
  -fno-stack-protector -fno-threadsafe-statics -fvisibility=hidden -ffunction-sections
  -mllvm -hvc-va=false # this pass drops a vector load that only the next turn of its loop uses
  -I${PROJECT_SOURCE_DIR}/src ${HEXLOOM_WARNINGS} ${HEXLOOM_KERNEL_FLAGS})
if(CMAKE_COMPILE_WARNING_AS_ERROR)
  list(APPEND hexagon_flags -Werror)
endif()
set(hexagon_kernel_flags -mhvx -mhvx-length=128b -mno-hvx-ieee-fp -fno-vectorize -fno-slp-vectorize
  -mllvm -hexagon-insert=false # this pass takes minutes on long blocks
  -mllvm -hexagon-loop-resched=false # this one is slow too, and changes nothing
  -DHEXLOOM_SCRATCHPAD -DHEXLOOM_ISA=hvx -DHEXLOOM_VECTOR_BYTES=128 [[-DHEXLOOM_ISA_HEADER="device/simd/hvx.h"]])
hexloom_kernel_sources(hexagon_kernel_sources ${hexagon_kernel_flags})

# Compiles into hexagon/<name>/, and sets hexagon_<name> to the objects. Target: hexagon-<name>.
function(hexagon_objects name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "COMPILER" "SOURCES;FLAGS")
  if(NOT arg_COMPILER)
    set(arg_COMPILER ${HEXLOOM_HEXAGON_CXX})
  endif()
  foreach(source ${arg_SOURCES})
    file(RELATIVE_PATH relative ${PROJECT_SOURCE_DIR} ${source})
    set(object ${PROJECT_BINARY_DIR}/hexagon/${name}/${relative}.o)
    cmake_path(GET object PARENT_PATH folder)
    file(MAKE_DIRECTORY ${folder})
    add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d VERBATIM
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${arg_COMPILER} ${hexagon_flags} ${arg_FLAGS}
              -MD -MF ${object}.d -c ${source} -o ${object}
      COMMENT "Building Hexagon object ${name}/${relative}.o")
    list(APPEND objects ${object})
  endforeach()
  add_custom_target(hexagon-${name} DEPENDS ${objects})
  set(hexagon_${name} ${objects} PARENT_SCOPE)
endfunction()

# Links the objects of some hexagon_objects into a file in the build folder.
function(hexagon_link file)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "PARTS;FLAGS;THEN")
  add_custom_target(link-${file} ALL DEPENDS ${PROJECT_BINARY_DIR}/${file})
  foreach(part ${arg_PARTS})
    list(APPEND objects ${hexagon_${part}})
    add_dependencies(link-${file} hexagon-${part})
  endforeach()
  add_custom_command(OUTPUT ${PROJECT_BINARY_DIR}/${file} DEPENDS ${objects} VERBATIM
    COMMAND ${HEXLOOM_HEXAGON_LD} --gc-sections ${arg_FLAGS} ${objects} -o ${PROJECT_BINARY_DIR}/${file}
    ${arg_THEN}
    COMMENT "Linking ${file}")
endfunction()

# The NPU's loader wants two segments, each on pages of its own, and a System V hash table.
set(hexagon_library_flags -shared -Bsymbolic -z defs --hash-style=sysv -z max-page-size=4096 -z norelro
  --no-rosegment -z separate-loadable-segments)

find_package(Python 3.9 REQUIRED COMPONENTS Interpreter)

function(hexagon_library name chip kernels)
  set(file libhexloom_${name}_skel.so)
  hexagon_link(${file} PARTS library builtins ${chip} ${kernels} FLAGS ${hexagon_library_flags} -soname ${file}
    THEN COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/cmake/add_swiv.py ${PROJECT_BINARY_DIR}/${file})
  set(HEXLOOM_DEVICE_FILES ${HEXLOOM_DEVICE_FILES} ${PROJECT_BINARY_DIR}/${file} PARENT_SCOPE)
endfunction()

# All but the kernels is scalar v68 code, which every later version runs, on threads without HVX too.
set(here ${PROJECT_SOURCE_DIR}/src/targets/hexagon)
file(GLOB library_sources CONFIGURE_DEPENDS ${here}/device/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/(builtins|chip).cpp$")
hexagon_objects(library FLAGS -mv68 SOURCES ${PROJECT_SOURCE_DIR}/src/device/exec/decode.cpp ${library_sources})
hexagon_objects(builtins FLAGS -mv68 SOURCES ${here}/device/builtins.cpp)
hexagon_objects(chip FLAGS -mv68 SOURCES ${here}/device/chip.cpp)
hexagon_objects(system FLAGS -mv68 SOURCES ${here}/emulator/serve.cpp ${here}/emulator/system.cpp)
hexagon_objects(emulated FLAGS -mv68 SOURCES ${here}/emulator/chip.cpp)
hexagon_objects(scalar FLAGS -mv68 ${hexagon_kernel_flags} -mno-hvx-qfloat -mllvm -enable-pipeliner=false
  SOURCES ${hexagon_kernel_sources})

hexagon_link(hexloom-emulated PARTS library builtins system emulated scalar FLAGS -static)
set(HEXLOOM_DEVICE_FILES ${PROJECT_BINARY_DIR}/hexloom-emulated)
hexagon_library(scalar chip scalar)

# These versions add no instruction that the kernels use, so their libraries have the kernels of the
# version before. One small object is their own, and marks the file with their version.
set(hexagon_kernels_v69 v68)
set(hexagon_kernels_v75 v73)
set(hexagon_kernels_v81 v79)

function(hexagon_silicon_kernels version)
  hexagon_compiler(${version} compiler)
  # From v79 a qfloat has bits that a store or a move drops, and clang may spill one. So it must
  # not drop the kernels' conversions to IEEE form. The latest asks how strictly to keep to IEEE.
  set(floats -mhvx-qfloat)
  hexagon_accepts(${compiler} has_modes -m${version} -mhvx-qfloat=ieee)
  if(has_modes AND version STRGREATER_EQUAL v79)
    set(floats -mhvx-qfloat=ieee)
  endif()
  hexagon_accepts(${compiler} drops_conversions -mllvm -disable-qfp-opt)
  if(drops_conversions)
    list(APPEND floats -mllvm -disable-qfp-opt)
  endif()
  hexagon_objects(${version} COMPILER ${compiler} SOURCES ${hexagon_kernel_sources}
    FLAGS -m${version} ${hexagon_kernel_flags} ${floats} -DHEXLOOM_SILICON)
  set(hexagon_${version} ${hexagon_${version}} PARENT_SCOPE)
endfunction()

foreach(version ${hexagon_versions})
  hexagon_compiler(${version} compiler)
  if(NOT compiler)
    message(FATAL_ERROR "No clang here knows Hexagon ${version}; set HEXLOOM_HEXAGON_LATER_CXX to one that does.")
  endif()
  set(kernels ${version})
  if(hexagon_kernels_${version})
    set(kernels ${hexagon_kernels_${version}})
  endif()
  if(NOT TARGET hexagon-${kernels})
    hexagon_silicon_kernels(${kernels})
  endif()
  hexagon_objects(chip-${version} COMPILER ${compiler} FLAGS -m${version} SOURCES ${here}/device/chip.cpp)
  hexagon_library(${version} chip-${version} ${kernels})
endforeach()

# These sources are not in compile_commands.json.
file(GLOB hexagon_only ${here}/device/*.cpp ${here}/emulator/*.cpp)
# That check takes a template's constexpr members for dynamic. The loader's rules are checked on the
# linked files, which may have no constructors.
add_custom_target(hexagon-tidy VERBATIM COMMAND clang-tidy-19 --quiet
  --checks=-bugprone-dynamic-static-initializers ${hexagon_only} -- ${hexagon_flags} -mv68)
