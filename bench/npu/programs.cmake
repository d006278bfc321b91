# The programs whose work `scripts/bench --npu` counts.

add_executable(hexloom-one-op ${CMAKE_CURRENT_LIST_DIR}/one_op.cpp)
target_link_libraries(hexloom-one-op PRIVATE hexloom_ggml)

add_executable(hexloom-one-batch ${CMAKE_CURRENT_LIST_DIR}/one_batch.cpp)
target_include_directories(hexloom-one-batch SYSTEM PRIVATE ${HEXLOOM_GGML_LIBRARY_DIR}/../include)
target_link_libraries(hexloom-one-batch PRIVATE hexloom_ggml ${HEXLOOM_GGML_LIBRARY_DIR}/libllama.so)
target_compile_definitions(hexloom-one-batch PRIVATE HEXLOOM_GGML_BACKEND_DIR="${HEXLOOM_GGML_BACKEND_DIR}")
set_target_properties(hexloom-one-op hexloom-one-batch PROPERTIES COMPILE_OPTIONS -O1)

add_custom_target(hexloom-counting)
add_dependencies(hexloom-counting cdsprpc hexloom-one-op hexloom-one-batch ggml-hexloom)
