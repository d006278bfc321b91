# src/device is compiled once for each instruction set, into a namespace of that name.
# A set is: its header in device/simd, its vector width in bytes, and its flags.

set(x86 -mavx2 -mfma -mf16c)
set(x86_512 ${x86} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # GCC 12 warns about its own AVX-512 header (its bug 105593).
  list(APPEND x86_512 -Wno-uninitialized -Wno-maybe-uninitialized)
endif()
set(isa_checked checked 128 -DHEXLOOM_SCRATCHPAD -DHEXLOOM_PLAIN_LOOPS -O1)
set(isa_avx2 avx2 32 ${x86})
set(isa_avxvnni avx2 32 ${x86} -mavxvnni -DHEXLOOM_VNNI)
set(isa_avx512 avx512 64 ${x86_512})
set(isa_avx512vnni avx512 64 ${x86_512} -mavx512vnni -DHEXLOOM_VNNI -DHEXLOOM_AMX)
# Of the cores that take this set, only the A55 depends on the order of instructions.
set(isa_dotprod neon 16 -march=armv8.2-a+dotprod -mtune=cortex-a55)
set(isa_i8mm neon 16 -march=armv8.2-a+dotprod+i8mm -DHEXLOOM_I8MM)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(all_isas avx2 avxvnni avx512 avx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64|ARM64")
  set(all_isas dotprod i8mm)
endif()
set(HEXLOOM_ISAS all CACHE STRING "The host instruction sets to build kernels for, the plainest first; or all")
if(HEXLOOM_ISAS STREQUAL all)
  set(HEXLOOM_ISAS ${all_isas})
endif()

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src/device/kernels/*.cpp)

# A folder whose name starts with that of a unit is compiled only where the unit can be.
function(hexloom_kernel_sources result)
  set(sources ${kernel_sources} src/device/work.cpp)
  if(NOT -DHEXLOOM_SCRATCHPAD IN_LIST ARGN)
    list(FILTER sources EXCLUDE REGEX "/(hvx|hmx)[a-z_]*/")
  endif()
  if(NOT -DHEXLOOM_AMX IN_LIST ARGN)
    list(FILTER sources EXCLUDE REGEX /amx/)
  endif()
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/)
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# Contraction would let the compiler round one expression differently in two places.
set(HEXLOOM_KERNEL_FLAGS -fno-exceptions -fno-rtti -ffp-contract=off -fno-math-errno -fno-strict-aliasing)

option(HEXLOOM_PLAIN_KERNELS "Leave the host's kernels unoptimised, for tests of other code" OFF)

function(hexloom_use_isa target isa)
  set(flags ${isa_${isa}})
  list(POP_FRONT flags header vector_bytes)
  if(HEXLOOM_PLAIN_KERNELS)
    list(APPEND flags -DHEXLOOM_PLAIN_LOOPS -O0)
  endif()
  target_compile_options(${target} PRIVATE ${flags})
  target_compile_definitions(${target} PRIVATE
    HEXLOOM_ISA=${isa} HEXLOOM_VECTOR_BYTES=${vector_bytes} HEXLOOM_ISA_HEADER="device/simd/${header}.h")
endfunction()

# Only what lies in the set's own namespace can be reached from outside. Makes TARGET_isolated.
macro(hexloom_isolate_isa target isa)
  string(LENGTH ${isa} length)
  hexloom_isolate(${target} EXCEPT _ZN7hexloom${length}${isa}*)
endmacro()

function(hexloom_add_kernels isa)
  hexloom_kernel_sources(sources ${isa_${isa}})
  add_library(hexloom_${isa} OBJECT ${sources})
  target_compile_options(hexloom_${isa} PRIVATE ${HEXLOOM_KERNEL_FLAGS})
  hexloom_use_isa(hexloom_${isa} ${isa})
endfunction()
