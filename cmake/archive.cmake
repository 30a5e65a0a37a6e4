# libnetkiln.a. A linker ignores visibility within an archive, so the objects are first joined into
# one, in which every name but the public ones becomes local and cannot clash with a user's.
set(joined ${PROJECT_BINARY_DIR}/netkiln.o)
set(join_flags -r -nostdlib)
if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
  # With link-time optimisation GCC would leave its own bytecode, which objcopy cannot edit.
  list(APPEND join_flags -flinker-output=nolto-rel)
endif()
add_custom_command(
  OUTPUT ${joined}
  COMMAND ${CMAKE_C_COMPILER} ${join_flags} -o ${joined}.tmp $<TARGET_OBJECTS:netkiln_objects>
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=kiln_* ${joined}.tmp ${joined}
  COMMAND ${CMAKE_COMMAND} -E rm ${joined}.tmp
  DEPENDS netkiln_objects $<TARGET_OBJECTS:netkiln_objects>
  COMMENT "Hiding the static library's internal names"
  COMMAND_EXPAND_LISTS VERBATIM)

add_library(netkiln_archive STATIC ${joined})
set_target_properties(netkiln_archive PROPERTIES OUTPUT_NAME netkiln EXPORT_NAME static
                                                 LINKER_LANGUAGE C)
target_include_directories(netkiln_archive INTERFACE
                           $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
# Plain names, so that a user of the shared library need not find these packages.
set(KILN_STATIC_LIBRARIES jansson jpeg png z pthread ${CMAKE_DL_LIBS} m)
target_link_libraries(netkiln_archive INTERFACE ${KILN_STATIC_LIBRARIES})
