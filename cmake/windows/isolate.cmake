# The step of hexloom_isolate for Windows, whose objects cannot be joined into one. They go into an
# archive instead, and what would become local gets a name of its own.
#
#   OUTPUT          the archive; OUTPUT.parts lists its objects
#   EXCEPT, ONLY    patterns, with spaces between them
#   SUFFIX          for the new names

function(run)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  set(output ${output} PARENT_SCOPE)
endfunction()

file(REMOVE ${OUTPUT}.joined)
run(${AR} qc ${OUTPUT}.joined @${OUTPUT}.parts)
run(${NM} --defined-only --extern-only --format=just-symbols ${OUTPUT}.joined)
string(REGEX MATCHALL "[^\r\n]+" symbols "${output}")
list(FILTER symbols EXCLUDE REGEX ":$") # the names of the objects
list(REMOVE_DUPLICATES symbols)

string(REPLACE "*" ".*" pattern "${EXCEPT}${ONLY}")
string(REPLACE " " "|" pattern "${pattern}")
if(EXCEPT)
  list(FILTER symbols EXCLUDE REGEX "^(${pattern})$")
else()
  list(FILTER symbols INCLUDE REGEX "^(${pattern})$")
endif()

list(TRANSFORM symbols REPLACE ".+" "\\0 \\0.${SUFFIX}\n")
file(WRITE ${OUTPUT}.names ${symbols})
run(${OBJCOPY} --redefine-syms=${OUTPUT}.names ${OUTPUT}.joined ${OUTPUT})
