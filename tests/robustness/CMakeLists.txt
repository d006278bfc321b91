# Programs of their own: one replaces operator new, and libFuzzer brings its own main.

if(NOT HEXLOOM_SANITIZE MATCHES thread) # whose run time has an operator new of its own
  add_executable(hexloom-out-of-memory out_of_memory.cpp failing_system.cpp)
  target_compile_options(hexloom-out-of-memory PRIVATE -O0)
  target_link_libraries(hexloom-out-of-memory PRIVATE hexloom_core hexloom_ggml GTest::gtest_main)
  set(sample 1)
  if(HEXLOOM_SANITIZE) # which is slow, and so fails one allocation in five
    set(sample 5)
  endif()
  target_compile_definitions(hexloom-out-of-memory PRIVATE HEXLOOM_SAMPLE=${sample})
  target_link_options(hexloom-out-of-memory PRIVATE LINKER:--wrap=mmap,--wrap=pthread_create)
  add_test(NAME out-of-memory COMMAND hexloom-out-of-memory)
endif()

# scripts/fuzz builds and runs these.
function(hexloom_add_fuzzer name)
  file(GLOB sources ${ARGN})
  add_executable(fuzz-${name} EXCLUDE_FROM_ALL fuzz_${name}.cpp ${sources})
  set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
  target_compile_options(fuzz-${name} PRIVATE -O1 ${sanitizers})
  target_link_options(fuzz-${name} PRIVATE ${sanitizers})
  target_include_directories(fuzz-${name} PRIVATE ${PROJECT_SOURCE_DIR}/tools)
endfunction()

if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND NOT HEXLOOM_SANITIZE)
  hexloom_add_fuzzer(batch ${PROJECT_SOURCE_DIR}/src/device/exec/decode.cpp)
  hexloom_add_fuzzer(options ${PROJECT_SOURCE_DIR}/src/host/options/*.cpp ${PROJECT_SOURCE_DIR}/src/os/posix/environment.cpp)
  hexloom_add_fuzzer(trace ${PROJECT_SOURCE_DIR}/tools/report/read_trace.cpp
    ${PROJECT_SOURCE_DIR}/tools/report/summary.cpp ${PROJECT_SOURCE_DIR}/tools/report/page.cpp)
  hexloom_add_fuzzer(profile ${PROJECT_SOURCE_DIR}/src/host/profile/profile_json.cpp)
  set(cache_reader host/runtime/cache_file os/file os/posix/file os/posix/failure)
  list(TRANSFORM cache_reader REPLACE .+ ${PROJECT_SOURCE_DIR}/src/\\0.cpp)
  hexloom_add_fuzzer(weight_cache ${cache_reader})
endif()
