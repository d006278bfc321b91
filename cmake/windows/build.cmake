# What differs in a build for Windows 10 or later.

# GCC does not align the stack for AVX there, and the isolation of kernels reads GNU's mangled names.
if(NOT MINGW OR NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  message(FATAL_ERROR "On Windows, Hexloom needs a clang for MinGW, such as that of llvm-mingw or of "
                      "MSYS2's CLANG64. The plug-in then serves programs that any compiler has built.")
endif()

set(os windows)
set(CMAKE_SHARED_MODULE_PREFIX "")
set(CMAKE_SHARED_MODULE_PREFIX_CXX "")
add_compile_definitions(_WIN32_WINNT=0x0A00 WIN32_LEAN_AND_MEAN NOMINMAX NOGDI)
# The C++ library is linked in, so that a file needs no DLL but the system's.
add_link_options(-static LINKER:--gc-sections)
link_libraries(synchronization)
# So that an archive which holds isolated objects is added to another as those objects.
set(CMAKE_CXX_ARCHIVE_CREATE "<CMAKE_AR> qcL <TARGET> <LINK_FLAGS> <OBJECTS>")
set(CMAKE_CXX_ARCHIVE_APPEND "<CMAKE_AR> qL <TARGET> <LINK_FLAGS> <OBJECTS>")
