# Most of the time that a host file takes to compile or to lint goes into the standard library's
# headers and templates. So with HEXLOOM_UNITY, files compile in a few large groups. Names in
# anonymous namespaces must therefore differ within a group.

option(HEXLOOM_UNITY "Compile host files in groups, which is quicker from scratch" OFF)

# Takes pairs of a group's name and a regular expression for its files. The first match counts.
function(hexloom_group_sources target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${HEXLOOM_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(remaining ${target} SOURCES)
  while(ARGN)
    list(POP_FRONT ARGN group pattern)
    set(members ${remaining})
    list(FILTER members INCLUDE REGEX ${pattern})
    list(FILTER remaining EXCLUDE REGEX ${pattern})
    if(members)
      set_source_files_properties(${members} PROPERTIES UNITY_GROUP ${group})
    endif()
  endwhile()
endfunction()
