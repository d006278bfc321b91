# Static, so that the emulator needs no Arm libraries.

add_executable(hexloom-replay replay.cpp ${PROJECT_SOURCE_DIR}/src/os/posix/processor.cpp
  ${PROJECT_SOURCE_DIR}/src/device/exec/decode.cpp ${PROJECT_SOURCE_DIR}/src/targets/cpu/instruction_sets.cpp)
target_link_options(hexloom-replay PRIVATE -static)
foreach(isa ${HEXLOOM_ISAS})
  target_link_libraries(hexloom-replay PRIVATE hexloom_${isa}_isolated)
  target_compile_definitions(hexloom-replay PRIVATE HEXLOOM_HAS_${isa})
endforeach()
