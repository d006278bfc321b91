# Builds for Windows on Linux, with clang 19 and lld.
#
#   HEXLOOM_WINDOWS_MACHINE   x86_64, which is the default, or aarch64
#   HEXLOOM_WINDOWS_SYSROOT   what scripts/setup-windows prints; without it, Debian's mingw-w64 for x64

set(HEXLOOM_WINDOWS_MACHINE x86_64 CACHE STRING "x86_64 or aarch64")
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES HEXLOOM_WINDOWS_MACHINE HEXLOOM_WINDOWS_SYSROOT)

set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR ${HEXLOOM_WINDOWS_MACHINE})
set(CMAKE_C_COMPILER clang-19)
set(CMAKE_CXX_COMPILER clang++-19)
set(CMAKE_C_COMPILER_TARGET ${HEXLOOM_WINDOWS_MACHINE}-w64-mingw32)
set(CMAKE_CXX_COMPILER_TARGET ${CMAKE_C_COMPILER_TARGET})
set(CMAKE_RC_COMPILER llvm-windres-19)
set(CMAKE_RC_FLAGS_INIT --target=${CMAKE_C_COMPILER_TARGET})
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld -static")
endforeach()
# CMake's own list has libraries for windows and printers, which a sysroot need not have.
set(CMAKE_C_STANDARD_LIBRARIES "" CACHE STRING "")
set(CMAKE_CXX_STANDARD_LIBRARIES "" CACHE STRING "")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)

if(HEXLOOM_WINDOWS_SYSROOT)
  set(CMAKE_SYSROOT_COMPILE ${HEXLOOM_WINDOWS_SYSROOT})
  set(CMAKE_SYSROOT_LINK ${HEXLOOM_WINDOWS_SYSROOT})
  set(CMAKE_CXX_FLAGS_INIT -stdlib=libc++)
endif()
# For the libraries that are only headers.
list(APPEND CMAKE_PREFIX_PATH /usr)
