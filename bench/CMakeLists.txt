if(HEXLOOM_DEVICE_FILES)
  include(npu/programs.cmake)
endif()

# bench/neon/table.py builds this for Arm. Here it is only for the linter.
add_library(hexloom-matmuls OBJECT EXCLUDE_FROM_ALL neon/matmuls.cpp)
target_link_libraries(hexloom-matmuls PRIVATE hexloom_ggml_headers)

if(HEXLOOM_SANITIZE OR NOT HEXLOOM_ISAS)
  return()
endif()

add_executable(hexloom-odd-shapes odd_shapes.cpp)
target_link_libraries(hexloom-odd-shapes PRIVATE hexloom_ggml hexloom_ggml_headers)

# `scripts/bench --cores` builds this when it needs it.
add_executable(hexloom-many-cores EXCLUDE_FROM_ALL
  many_cores/main.cpp many_cores/record.cpp many_cores/scheduler.cpp many_cores/socket.cpp)
target_include_directories(hexloom-many-cores SYSTEM PRIVATE ${HEXLOOM_GGML_LIBRARY_DIR}/../include)
target_link_libraries(hexloom-many-cores PRIVATE hexloom_core hexloom_ggml ${HEXLOOM_GGML_LIBRARY_DIR}/libllama.so)
target_compile_definitions(hexloom-many-cores PRIVATE HEXLOOM_GGML_BACKEND_DIR="${HEXLOOM_GGML_BACKEND_DIR}")
set_source_files_properties(many_cores/main.cpp many_cores/record.cpp PROPERTIES COMPILE_OPTIONS -O0)

# bench/amx/table.py builds and runs this. Its addresses are fixed, so that they match its listing.
if(avx512vnni IN_LIST HEXLOOM_ISAS)
  add_executable(hexloom-amx-trace EXCLUDE_FROM_ALL amx/trace.cpp)
  target_link_libraries(hexloom-amx-trace PRIVATE hexloom_engine)
  target_link_options(hexloom-amx-trace PRIVATE -no-pie)
endif()

find_package(CLI11 REQUIRED)
add_executable(hexloom-limits limits/main.cpp ${CMAKE_CURRENT_BINARY_DIR}/probes_of_set.cpp)
target_include_directories(hexloom-limits PRIVATE limits)
target_link_libraries(hexloom-limits PRIVATE hexloom_core hexloom_ggml CLI11::CLI11)
foreach(isa ${HEXLOOM_ISAS})
  add_library(probes_${isa} OBJECT limits/probes.cpp)
  hexloom_use_isa(probes_${isa} ${isa})
  hexloom_isolate_isa(probes_${isa} ${isa})
  target_link_libraries(hexloom-limits PRIVATE probes_${isa}_isolated)
  string(APPEND declarations "namespace ${isa} { extern const Probes probes; }\n")
  string(APPEND entries "&${isa}::probes, ")
endforeach()
file(CONFIGURE OUTPUT probes_of_set.cpp CONTENT
  "#include \"probes.h\"\nnamespace hexloom {\n${declarations}const Probes* const probes_of_set[] = {${entries}};\n}\n")
