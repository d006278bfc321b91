# The tests that run on Windows, or under Wine through scripts/test-windows. Their ggml is one that
# MSVC has built: the DLLs in HEXLOOM_GGML_LIBRARY_DIR, whose structs must be those of the first adapter.

set(tests ${PROJECT_SOURCE_DIR}/tests)
find_path(HEXLOOM_GTEST_SOURCE_DIR src/gtest-all.cc REQUIRED PATHS /usr/src/googletest/googletest)
add_library(gtest STATIC ${HEXLOOM_GTEST_SOURCE_DIR}/src/gtest-all.cc)
target_include_directories(gtest SYSTEM PUBLIC ${HEXLOOM_GTEST_SOURCE_DIR}/include PRIVATE ${HEXLOOM_GTEST_SOURCE_DIR})
target_compile_options(gtest PRIVATE -w)
add_compile_options(-O0)
target_compile_options(gtest PRIVATE -O0)

file(GLOB own_tests CONFIGURE_DEPENDS *_test.cpp)
set(support backend bounds harness numbers program)
list(TRANSFORM support REPLACE .+ ${tests}/support/\\0.cpp)
add_executable(hexloom-tests ${own_tests} ${support} ${tests}/os/files_test.cpp ${tests}/targets/cpu/known_answers_test.cpp)
hexloom_group_sources(hexloom-tests windows /tests/windows/ others .)
target_include_directories(hexloom-tests PRIVATE ${tests})
target_compile_definitions(hexloom-tests PRIVATE HEXLOOM_GGML_BACKEND_DIR=".")
file(GLOB ggml_libraries ${HEXLOOM_GGML_LIBRARY_DIR}/ggml*.dll)
file(GLOB all_libraries ${HEXLOOM_GGML_LIBRARY_DIR}/*.dll)
file(COPY ${all_libraries} DESTINATION ${PROJECT_BINARY_DIR})
target_link_options(hexloom-tests PRIVATE ${ggml_libraries})
target_link_libraries(hexloom-tests PRIVATE hexloom_core gtest)

add_executable(hexloom-echo echo.cpp)
target_link_options(hexloom-echo PRIVATE -municode)

add_library(cdsprpc MODULE stand_in.cpp)
set_target_properties(cdsprpc PROPERTIES CXX_VISIBILITY_PRESET default # without a list, those are exported
  PREFIX lib LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand-in)

add_dependencies(hexloom-tests cdsprpc ggml-hexloom hexloom-echo)
add_test(NAME windows COMMAND hexloom-tests --gtest_brief=1)
