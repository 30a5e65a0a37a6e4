# What `cmake --install` puts where. Nothing installed names the prefix, so the tree can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(packaging ${PROJECT_SOURCE_DIR}/packaging)
set(generated ${PROJECT_BINARY_DIR}/packaging)

# The installed command uses the shared library, and so finds the CUDA plug-in beside that.
add_executable(netkiln_installed_cli $<TARGET_OBJECTS:netkiln_cli>)
add_dependencies(netkiln_installed_cli netkiln_cli)
target_link_libraries(netkiln_installed_cli PRIVATE netkiln PkgConfig::JANSSON Threads::Threads m)
set_target_properties(netkiln_installed_cli PROPERTIES OUTPUT_NAME netkiln LINKER_LANGUAGE C
                                                       RUNTIME_OUTPUT_DIRECTORY ${generated})
if(NOT CMAKE_INSTALL_PREFIX STREQUAL "/usr")
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_property(TARGET netkiln_installed_cli APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
endif()

add_custom_target(netkiln_installed)
add_dependencies(netkiln_installed netkiln_installed_cli netkiln_archive)

install(TARGETS netkiln_installed_cli)
install(TARGETS netkiln netkiln_archive EXPORT netkiln
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(TARGET netkiln_cuda)
  add_dependencies(netkiln_installed netkiln_cuda)
  install(TARGETS netkiln_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY include/netkiln TYPE INCLUDE FILES_MATCHING PATTERN *.h)
install(FILES LICENSE NOTICE README.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN __pycache__ EXCLUDE)

# find_package(netkiln). A release keeps all that earlier ones of its major version had.
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/netkiln)
install(EXPORT netkiln NAMESPACE netkiln:: FILE netkiln-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(${generated}/netkiln-config-version.cmake
                                 COMPATIBILITY SameMajorVersion)
install(FILES ${packaging}/netkiln-config.cmake ${generated}/netkiln-config-version.cmake
        DESTINATION ${package_folder})

# pkg-config. The system's own folders are named outright, so that it knows to leave them out.
if(CMAKE_INSTALL_PREFIX STREQUAL "/usr")
  set(pc_prefix /usr)
else()
  file(RELATIVE_PATH up ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  string(REGEX REPLACE "/$" "" pc_prefix "\${pcfiledir}/${up}")
endif()
file(RELATIVE_PATH pc_libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN KILN_STATIC_LIBRARIES " -l" pc_libraries)
foreach(name netkiln netkiln-static)
  configure_file(${packaging}/${name}.pc.in ${generated}/${name}.pc @ONLY)
  install(FILES ${generated}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

# The man page and the completions are made from the command's own help.
if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  message(WARNING "The man page and shell completion are left out, since they are made by running "
                  "the command. CMAKE_CROSSCOMPILING_EMULATOR names a program that can run it.")
  return()
endif()
set(manuals netkiln.1 netkiln.bash _netkiln netkiln.fish)
list(TRANSFORM manuals PREPEND ${generated}/)
file(GLOB manual_sources CONFIGURE_DEPENDS ${packaging}/manual/*)
add_custom_command(
  OUTPUT ${manuals}
  COMMAND sh ${packaging}/manual/generate.sh ${generated} ${CMAKE_CROSSCOMPILING_EMULATOR}
          $<TARGET_FILE:netkiln_cli>
  DEPENDS netkiln_cli ${manual_sources}
  COMMENT "Making the man page and shell completion"
  VERBATIM)
add_custom_target(netkiln_manuals ALL DEPENDS ${manuals})
add_dependencies(netkiln_installed netkiln_manuals)

set(data ${CMAKE_INSTALL_DATADIR})
install(FILES ${generated}/netkiln.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${generated}/netkiln.bash DESTINATION ${data}/bash-completion/completions
        RENAME netkiln)
install(FILES ${generated}/_netkiln DESTINATION ${data}/zsh/site-functions)
install(FILES ${generated}/netkiln.fish DESTINATION ${data}/fish/vendor_completions.d)
