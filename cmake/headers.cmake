# The libraries that Hexloom uses are only headers, which serve any target. A cross build may find them
# among the build machine's own, so each is reached through a link that shows nothing else of that folder.

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/include)

# Sets `variable` to the folder that holds `header`, if there is one.
function(hexloom_find_headers variable header)
  cmake_path(GET header PARENT_PATH name)
  find_path(${variable} ${header} NO_CMAKE_FIND_ROOT_PATH PATHS /usr/include DOC "The folder that holds ${name}/")
  if(${variable} AND CMAKE_HOST_WIN32) # where a link needs a privilege
    file(COPY ${${variable}}/${name} DESTINATION ${PROJECT_BINARY_DIR}/include)
  elseif(${variable})
    file(CREATE_LINK ${${variable}}/${name} ${PROJECT_BINARY_DIR}/include/${name} SYMBOLIC)
  endif()
endfunction()

hexloom_find_headers(HEXLOOM_FMT_INCLUDE_DIR fmt/format.h)
if(NOT HEXLOOM_FMT_INCLUDE_DIR)
  message(FATAL_ERROR "Hexloom needs the headers of fmt 9 or later: Debian's libfmt-dev, or Termux's fmt.")
endif()

hexloom_find_headers(HEXLOOM_JSON_INCLUDE_DIR nlohmann/json.hpp)
if(NOT HEXLOOM_JSON_INCLUDE_DIR)
  message(FATAL_ERROR "Hexloom needs the headers of nlohmann-json 3.11 or later: Debian's nlohmann-json3-dev, or Termux's nlohmann-json.")
endif()

add_library(hexloom_text STATIC ${PROJECT_SOURCE_DIR}/src/diagnostics/text.cpp)
link_libraries(hexloom_text)
