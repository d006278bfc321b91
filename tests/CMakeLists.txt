# One GoogleTest program. Every *_test.cpp file, and all of support/, is part of it.

find_package(GTest REQUIRED)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cpp)
list(FILTER test_sources EXCLUDE REGEX /tests/windows/)
file(GLOB_RECURSE support_sources CONFIGURE_DEPENDS support/*.cpp)
list(FILTER support_sources EXCLUDE REGEX "_test.cpp$")
add_executable(hexloom-tests ${test_sources} ${support_sources})
target_include_directories(hexloom-tests PRIVATE .)
target_link_libraries(hexloom-tests PRIVATE hexloom_core hexloom_ggml GTest::gtest)

# Tests take longer to compile than to run. Only the harness's loops over numbers are optimised.
target_compile_options(hexloom-tests PRIVATE -O0)
hexloom_group_sources(hexloom-tests host "/tests/(adapter|host)/" others "_test.cpp$" support .)
set_source_files_properties(support/numbers.cpp support/bounds.cpp PROPERTIES COMPILE_OPTIONS -O1)
if(HEXLOOM_DEVICE_FILES)
  set_source_files_properties(host/runtime/several_devices_test.cpp PROPERTIES COMPILE_DEFINITIONS HEXLOOM_HAS_EMULATOR)
endif()

find_path(HEXLOOM_GGML_BACKEND_DIR NAMES libggml-cpu.so libggml-cpu-x64.so REQUIRED NO_DEFAULT_PATH
  PATHS ${HEXLOOM_GGML_LIBRARY_DIR} ${HEXLOOM_GGML_LIBRARY_DIR}/../bin DOC "The folder of ggml's CPU backend")
target_compile_definitions(hexloom-tests PRIVATE
  HEXLOOM_GGML_BACKEND_DIR="${HEXLOOM_GGML_BACKEND_DIR}" HEXLOOM_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

if(HEXLOOM_DEVICE_FILES)
  set_property(SOURCE targets/hexagon/npu_test.cpp targets/hexagon/chip_test.cpp support/backend.cpp APPEND PROPERTY
    COMPILE_DEFINITIONS HEXLOOM_HAS_EMULATOR)
  include(stand_in/stand_in.cmake)
  add_dependencies(hexloom-tests cdsprpc)
endif()

add_library(drain-log MODULE e2e/drain_log.cpp)

foreach(shard RANGE 3)
  add_test(NAME shard-${shard} COMMAND hexloom-tests --gtest_brief=1)
  set_tests_properties(shard-${shard} PROPERTIES
    ENVIRONMENT "GTEST_TOTAL_SHARDS=4;GTEST_SHARD_INDEX=${shard};OMP_WAIT_POLICY=passive")
endforeach()

if(HEXLOOM_DEVICE_FILES)
  add_test(NAME emulator-sample COMMAND hexloom-tests --gtest_brief=1 --gtest_filter=*/emulator)
  set_tests_properties(emulator-sample PROPERTIES COST 1
    ENVIRONMENT "TEST_ON_EMULATOR=1;HEXLOOM_TEST_SAMPLE=10;OMP_WAIT_POLICY=passive"
    FAIL_REGULAR_EXPRESSION "PASSED  . 0 tests")
endif()

include(emulated/sets.cmake)
include(next.cmake)
add_subdirectory(robustness)
