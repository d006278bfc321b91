# hexloom-executor, which runs the device libraries for the stand-in. It reads them with LLVM.

find_path(HEXLOOM_LLVM_INCLUDE_DIR llvm-c/Disassembler.h PATHS /usr/lib/llvm-22/include NO_DEFAULT_PATH REQUIRED)
find_library(HEXLOOM_LLVM_LIBRARY LLVM-22 REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(hexloom-executor ${sources})
target_include_directories(hexloom-executor PRIVATE .)
target_include_directories(hexloom-executor SYSTEM PRIVATE ${HEXLOOM_LLVM_INCLUDE_DIR})
target_link_libraries(hexloom-executor PRIVATE ${HEXLOOM_LLVM_LIBRARY})
target_compile_options(hexloom-executor PRIVATE -ffp-contract=off -fno-math-errno -fno-strict-aliasing)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(hexloom-executor PRIVATE ${x86})
endif()
hexloom_group_sources(hexloom-executor forms "/isa/(scalar.*|vector|qfloat).cpp" chip .)
