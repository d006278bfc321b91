# The modules lie in a folder of their own, where no ggml program loads them unasked.

install(TARGETS ggml-hexloom LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/hexloom)
install(PROGRAMS ${HEXLOOM_DEVICE_FILES} DESTINATION ${CMAKE_INSTALL_LIBDIR}/hexloom)
if(TARGET hexloom)
  install(TARGETS hexloom hexloom-planner RUNTIME LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/hexloom)
endif()
set(CMAKE_INSTALL_DOCDIR ${CMAKE_INSTALL_DATAROOTDIR}/doc/hexloom)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES README.md DESTINATION ${CMAKE_INSTALL_DOCDIR} OPTIONAL)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright)

# A plug-in works with one series of ggml, so the file's name says which.
string(REGEX MATCH "^[0-9]+\\.[0-9]+" ggml_series ${HEXLOOM_GGML_VERSION})
set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_NAME hexloom)
set(CPACK_PACKAGE_FILE_NAME
  hexloom-${PROJECT_VERSION}-ggml${ggml_series}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The Hexloom project")
set(CPACK_PACKAGE_DESCRIPTION "A plug-in for llama.cpp and whisper.cpp programs that use ggml ${ggml_series}.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS llama.cpp-tools)
include(CPack)
