cmake_minimum_required(VERSION 3.22)
project(AndroidExample C CXX)

set(BUILD_SHARED_LIBS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(GGML_OPENMP OFF CACHE BOOL "")
add_subdirectory(${GGML_SOURCE} ggml) # or llama.cpp, or whisper.cpp

find_package(hexloom REQUIRED CONFIG) # from the AAR

add_library(example SHARED devices.cpp)
target_link_libraries(example PRIVATE hexloom::hexloom ggml)
