# A stand-in for the phone: stand-in/libcdsprpc.so, whose NPU is the executor.

set(stand_in ${CMAKE_CURRENT_LIST_DIR})
add_subdirectory(${stand_in}/../executor executor)

# Like Android's, the library needs another that lies beside it.
add_library(vmmem SHARED ${stand_in}/vmmem.cpp ${PROJECT_SOURCE_DIR}/src/os/posix/failure.cpp
  ${PROJECT_SOURCE_DIR}/src/os/posix/pages.cpp)
set(borrowed os/posix/child_process os/posix/failure os/posix/library
  targets/hexagon/host/device_process targets/hexagon/host/transport)
list(TRANSFORM borrowed REPLACE .+ ${PROJECT_SOURCE_DIR}/src/\\0.cpp)
add_library(cdsprpc SHARED ${stand_in}/cdsprpc.cpp ${borrowed})
target_link_libraries(cdsprpc PRIVATE vmmem)
add_dependencies(cdsprpc hexloom-executor)
target_compile_definitions(cdsprpc PRIVATE HEXLOOM_MODULES_FROM_BIN="." STAND_IN_EXECUTOR="$<TARGET_FILE:hexloom-executor>")
set_target_properties(cdsprpc vmmem PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand-in
  SKIP_BUILD_RPATH ON COMPILE_OPTIONS -O0)
