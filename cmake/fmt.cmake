# Only fmt's headers are used, and they serve any target. A cross build may find them among the build
# machine's own, so they are reached through a link that shows nothing else of that folder.

find_path(HEXLOOM_FMT_INCLUDE_DIR fmt/format.h NO_CMAKE_FIND_ROOT_PATH PATHS /usr/include DOC "The folder that holds fmt/")
if(NOT HEXLOOM_FMT_INCLUDE_DIR)
  message(FATAL_ERROR "Hexloom needs the headers of fmt 9 or later: Debian's libfmt-dev, or Termux's fmt.")
endif()

function(hexloom_borrow_headers folder)
  cmake_path(GET folder FILENAME name)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
  if(CMAKE_HOST_WIN32) # where a link needs a privilege
    file(COPY ${folder} DESTINATION ${PROJECT_BINARY_DIR}/include)
  else()
    file(CREATE_LINK ${folder} ${PROJECT_BINARY_DIR}/include/${name} SYMBOLIC)
  endif()
endfunction()

hexloom_borrow_headers(${HEXLOOM_FMT_INCLUDE_DIR}/fmt)
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/include)

add_library(hexloom_text STATIC ${PROJECT_SOURCE_DIR}/src/diagnostics/text.cpp)
link_libraries(hexloom_text)
