# The programs whose work `scripts/bench --npu` counts.

add_executable(hexloom-one-op ${CMAKE_CURRENT_LIST_DIR}/one_op.cpp)
target_link_libraries(hexloom-one-op PRIVATE hexloom_ggml hexloom_ggml_headers)
target_compile_options(hexloom-one-op PRIVATE -O0)

add_custom_target(hexloom-counting)
add_dependencies(hexloom-counting cdsprpc hexloom-one-op ggml-hexloom)
