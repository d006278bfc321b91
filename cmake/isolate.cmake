# The linker keeps the first copy of an inline function that several objects have. That is wrong where
# one source is compiled twice, for two instruction sets or against two versions of ggml. So such
# objects are joined into one whose copies are its own.

# Makes TARGET_isolated, to be linked in place of the object library TARGET, and sets TARGET_object to
# its file. WITH names more libraries for it. Patterns match mangled names: either all but EXCEPT
# becomes local, or ONLY those do.
function(hexloom_isolate target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "WITH;EXCEPT;ONLY")
  set(object ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}_isolated.o)
  foreach(part ${target} ${arg_WITH})
    target_compile_options(${part} PRIVATE -fno-lto $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
    list(APPEND parts $<TARGET_OBJECTS:${part}>)
  endforeach()
  if(WIN32)
    set(script ${PROJECT_SOURCE_DIR}/cmake/windows/isolate.cmake)
    string(JOIN " " except ${arg_EXCEPT})
    string(JOIN " " only ${arg_ONLY})
    file(GENERATE OUTPUT ${object}.parts CONTENT "\"$<JOIN:${parts},\"\n\">\"\n")
    set(commands COMMAND ${CMAKE_COMMAND} -DAR=${CMAKE_AR} -DNM=${CMAKE_NM} -DOBJCOPY=${CMAKE_OBJCOPY}
      -DOUTPUT=${object} -DSUFFIX=${target} -DEXCEPT=${except} -DONLY=${only} -P ${script})
  else()
    list(TRANSFORM arg_EXCEPT PREPEND --keep-global-symbol=)
    list(TRANSFORM arg_ONLY PREPEND --localize-symbol=)
    set(commands COMMAND ${CMAKE_LINKER} -r ${parts} -o ${object}.joined
      COMMAND ${CMAKE_OBJCOPY} --wildcard ${arg_EXCEPT} ${arg_ONLY} --remove-section=.group ${object}.joined ${object})
  endif()
  add_custom_command(OUTPUT ${object} DEPENDS ${target} ${arg_WITH} ${parts} ${script} VERBATIM COMMAND_EXPAND_LISTS
    ${commands} COMMENT "Isolating ${target}")
  add_custom_target(isolate-${target} DEPENDS ${object})
  add_library(${target}_isolated INTERFACE)
  target_link_libraries(${target}_isolated INTERFACE ${object})
  add_dependencies(${target}_isolated isolate-${target})
  set(${target}_object ${object} PARENT_SCOPE)
endfunction()
