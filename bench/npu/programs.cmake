# The programs whose work `scripts/bench --npu` counts, and that of the NPU's accuracy gate.

add_executable(hexloom-one-op ${CMAKE_CURRENT_LIST_DIR}/one_op.cpp)
target_link_libraries(hexloom-one-op PRIVATE hexloom_ggml)
add_executable(hexloom-one-batch ${CMAKE_CURRENT_LIST_DIR}/one_batch.cpp)
add_executable(hexloom-generate ${PROJECT_SOURCE_DIR}/tests/npu/logits.cpp)
foreach(program hexloom-one-batch hexloom-generate)
  target_include_directories(${program} SYSTEM PRIVATE ${HEXLOOM_GGML_LIBRARY_DIR}/../include)
  target_link_libraries(${program} PRIVATE hexloom_ggml ${HEXLOOM_GGML_LIBRARY_DIR}/libllama.so)
  target_compile_definitions(${program} PRIVATE HEXLOOM_GGML_BACKEND_DIR="${HEXLOOM_GGML_BACKEND_DIR}")
endforeach()
set_target_properties(hexloom-one-op hexloom-one-batch hexloom-generate PROPERTIES COMPILE_OPTIONS -O1)

add_custom_target(hexloom-counting)
add_dependencies(hexloom-counting cdsprpc hexloom-one-op hexloom-one-batch ggml-hexloom)
