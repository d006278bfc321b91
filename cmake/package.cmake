# The modules lie in a folder of their own, where no ggml program loads them unasked. Beside them,
# in the build folder too, are python/ for `hexloom exec` and kit/ for `hexloom adapt`.

set(modules ${CMAKE_INSTALL_LIBDIR}/hexloom)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/kit)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src ${PROJECT_BINARY_DIR}/kit/src SYMBOLIC)
file(CREATE_LINK ${HEXLOOM_FMT_INCLUDE_DIR}/fmt ${PROJECT_BINARY_DIR}/kit/fmt SYMBOLIC)
if(NOT PROJECT_BINARY_DIR STREQUAL PROJECT_SOURCE_DIR)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python ${PROJECT_BINARY_DIR}/python SYMBOLIC)
endif()

set(HEXLOOM_DEVICE_DIR "" CACHE PATH "Another build folder, whose Hexagon files are installed in place of this one's")
set(device_files ${HEXLOOM_DEVICE_FILES})
if(HEXLOOM_DEVICE_DIR)
  file(GLOB device_files ${HEXLOOM_DEVICE_DIR}/libhexloom_*_skel.so ${HEXLOOM_DEVICE_DIR}/hexloom-emulated)
  if(NOT device_files)
    message(FATAL_ERROR "HEXLOOM_DEVICE_DIR ('${HEXLOOM_DEVICE_DIR}') has no libhexloom_*_skel.so.")
  endif()
endif()

# The NPU's files alone, which scripts/package builds once for all systems.
add_custom_target(hexloom-device-files)
foreach(file ${HEXLOOM_DEVICE_FILES})
  cmake_path(GET file FILENAME name)
  add_dependencies(hexloom-device-files link-${name})
endforeach()

install(TARGETS ggml-hexloom hexloom_static LIBRARY DESTINATION ${modules} ARCHIVE DESTINATION ${modules})
install(PROGRAMS ${device_files} DESTINATION ${modules})
install(DIRECTORY python DESTINATION ${modules} PATTERN __pycache__ EXCLUDE)
if(TARGET hexloom)
  install(TARGETS hexloom hexloom-planner RUNTIME LIBRARY DESTINATION ${modules})
  install(TARGETS hexloom-llama-hook hexloom-logits hexloom-no-weights LIBRARY DESTINATION ${modules}/preload)
  install(DIRECTORY src DESTINATION ${modules}/kit FILES_MATCHING
    PATTERN *.h REGEX "/src/(adapter|loader)/.*\\.(cpp|def)$")
  install(DIRECTORY ${HEXLOOM_FMT_INCLUDE_DIR}/fmt DESTINATION ${modules}/kit)
elseif(SKBUILD)
  message(FATAL_ERROR "The hexloom command needs CLI11: Debian's libcli11-dev.")
endif()

include(CMakePackageConfigHelpers)
set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/hexloom)
configure_package_config_file(cmake/hexloom-config.cmake.in config/hexloom-config.cmake
  INSTALL_DESTINATION ${config_dir} PATH_VARS modules CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(config/hexloom-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/config/hexloom-config.cmake ${PROJECT_BINARY_DIR}/config/hexloom-config-version.cmake
  DESTINATION ${config_dir})
install(FILES include/hexloom.h TYPE INCLUDE)

set(CMAKE_INSTALL_DOCDIR ${CMAKE_INSTALL_DATAROOTDIR}/doc/hexloom)
install(DIRECTORY docs examples DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES README.md CHANGELOG.md CONTRIBUTING.md DESTINATION ${CMAKE_INSTALL_DOCDIR} OPTIONAL)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright)

# The name of a package that serves only one ggml says which.
set(serves "")
if(adapters STREQUAL own)
  string(REGEX MATCH "^[0-9]+\\.[0-9]+" series ${HEXLOOM_GGML_VERSION})
  set(serves -ggml${series})
endif()
set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_NAME hexloom)
set(CPACK_PACKAGE_FILE_NAME hexloom-${PROJECT_VERSION}${serves}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The Hexloom project")
file(STRINGS packaging/address.txt CPACK_DEBIAN_PACKAGE_HOMEPAGE REGEX ^https://)
set(CPACK_PACKAGE_DESCRIPTION "A plug-in for llama.cpp and whisper.cpp programs that use ggml ${HEXLOOM_GGML_VERSION}.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS llama.cpp-tools)
if(CMAKE_CROSSCOMPILING)
  # dpkg cannot look up what the files for another system need, so scripts/package says it.
  string(REPLACE aarch64 arm64 architecture ${CMAKE_SYSTEM_PROCESSOR})
  string(REPLACE x86_64 amd64 CPACK_DEBIAN_PACKAGE_ARCHITECTURE ${architecture})
else()
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
endif()
include(CPack)
