# Each unit/test_*.c is one cmocka program. They link statically, so they can reach internal
# functions; the other files in unit/ are shared by all of them.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB test_sources CONFIGURE_DEPENDS unit/test_*.c)
file(GLOB support_sources CONFIGURE_DEPENDS unit/*.c)
list(FILTER support_sources EXCLUDE REGEX "/test_[^/]*$")

add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC unit ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(test_support PUBLIC TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(test_support PUBLIC netkiln_static PkgConfig::CMOCKA ${KILN_DEPENDENCIES})

foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

# Its vectors are wider than the machine's, which changes only how its own functions pass them.
set_source_files_properties(unit/emulated_avx512.c PROPERTIES COMPILE_OPTIONS "-Wno-psabi")

add_subdirectory(cuda)
include(faults/faults.cmake)
