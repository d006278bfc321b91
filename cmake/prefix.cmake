# Some apps rename ggml's symbols, so that two copies can share a process; llama.rn's start with lm_.
# Their headers are renamed too, so the stock adapters serve them, and only the calls are changed.

function(hexloom_prefix_ggml_calls library prefix)
  if(NOT prefix MATCHES "^[A-Za-z_][A-Za-z0-9_]*$")
    message(FATAL_ERROR "HEXLOOM_GGML_PREFIX is '${prefix}'; it must be the start of a C name, such as lm_.")
  endif()
  set(imports ${PROJECT_SOURCE_DIR}/src/loader/imports.def)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${imports})
  file(STRINGS ${imports} names REGEX ^HEXLOOM_)
  list(TRANSFORM names REPLACE ".*\\(([a-z0-9_]+).*" \\1)
  list(APPEND names ggml_backend_register)
  list(TRANSFORM names REPLACE .+ "\\0 ${prefix}\\0\n")
  set(renames ${PROJECT_BINARY_DIR}/prefixed-names)
  file(WRITE ${renames} ${names})
  add_custom_command(TARGET ${library} POST_BUILD VERBATIM
    COMMAND ${CMAKE_OBJCOPY} --redefine-syms=${renames} $<TARGET_FILE:${library}>)
  add_compile_definitions(HEXLOOM_GGML_PREFIX="${prefix}")
endfunction()
