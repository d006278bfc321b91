# Builds for glibc 2.28 with clang 19, and links libstdc++ statically. HEXLOOM_SYSROOTS is the folder
# that scripts/setup-sysroots prints, and HEXLOOM_MACHINE is x86_64 or aarch64.

set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES HEXLOOM_SYSROOTS HEXLOOM_MACHINE)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR ${HEXLOOM_MACHINE})
if(NOT CMAKE_CXX_COMPILER)
  set(CMAKE_CXX_COMPILER clang++-19)
endif()
set(CMAKE_CXX_COMPILER_TARGET ${HEXLOOM_MACHINE}-conda-linux-gnu)
set(CMAKE_CXX_COMPILER_EXTERNAL_TOOLCHAIN ${HEXLOOM_SYSROOTS})
set(CMAKE_SYSROOT ${HEXLOOM_SYSROOTS}/${CMAKE_CXX_COMPILER_TARGET}/sysroot)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)

# No symbol of our libstdc++ is exported, so the program's own neither replaces it nor is replaced.
# libgcc_s stays shared: an exception that passes from ggml into the plug-in needs one unwinder.
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld -static-libstdc++ -Wl,--exclude-libs,ALL,--as-needed")
endforeach()
