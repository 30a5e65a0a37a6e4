# The Python wheel, which scikit-build-core builds. netkiln/lib/ gets the library, the command, the
# package's own C, and the system libraries that they link, so that the wheel needs nothing but the
# C library.

set(wheel_targets netkiln netkiln_cli netkiln_python)
add_custom_target(wheel_contents DEPENDS ${wheel_targets})
if(TARGET netkiln_cuda)
  add_dependencies(wheel_contents netkiln_cuda)
  list(APPEND wheel_targets netkiln_cuda)
endif()

# A wheel holds no symbolic links, so the library has its plain name alone.
set_property(TARGET netkiln PROPERTY VERSION)
set_property(TARGET netkiln PROPERTY SOVERSION)
set_target_properties(${wheel_targets} PROPERTIES INSTALL_RPATH "$ORIGIN")
# RPATH, unlike RUNPATH, also serves the copied libraries: libpng needs zlib.
target_link_options(netkiln PRIVATE LINKER:--disable-new-dtags)
target_link_options(netkiln_cli PRIVATE LINKER:--disable-new-dtags)

install(TARGETS ${wheel_targets}
        LIBRARY DESTINATION netkiln/lib COMPONENT wheel
        RUNTIME DESTINATION netkiln/lib COMPONENT wheel)
install(FILES python/_netkiln_command.py DESTINATION . COMPONENT wheel)

install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES LIBRARIES "$<TARGET_FILE:netkiln>"
       RESOLVED_DEPENDENCIES_VAR libraries
       PRE_EXCLUDE_REGEXES "^ld-" "^lib(c|m|dl|pthread|rt|gcc_s)\\.")
  set(folder "${CMAKE_INSTALL_PREFIX}/netkiln/lib")
  foreach(library ${libraries})
    get_filename_component(name "${library}" NAME)
    get_filename_component(file "${library}" REALPATH)
    file(INSTALL "${file}" DESTINATION "${folder}" RENAME "${name}")
    # Each copy takes its licence along, where a Debian system can say which that is.
    get_filename_component(real_name "${file}" NAME)
    execute_process(COMMAND dpkg-query --search "*/${real_name}" OUTPUT_VARIABLE owner ERROR_QUIET)
    string(REGEX MATCH "^[^:]+" owner "${owner}")
    get_filename_component(licence "/usr/share/doc/${owner}/copyright" REALPATH)
    if(owner AND EXISTS "${licence}")
      file(INSTALL "${licence}" DESTINATION "${folder}" RENAME "${name}.copyright")
    else()
      message(WARNING "The wheel includes ${name}. Add its licence before you pass the wheel on.")
    endif()
  endforeach()
]] COMPONENT wheel)
