# Each tests/fuzz/fuzz_NAME.c is one fuzz target, and the other C files there are shared by all.
# With KILN_FUZZ it becomes the libFuzzer program fuzz/fuzz_NAME. Without, it becomes the test
# replay_NAME, which gives the same function each file in tests/fuzz/inputs/NAME.
option(KILN_FUZZ "Build the fuzz targets with libFuzzer; scripts/fuzz.sh sets this" OFF)

file(GLOB fuzz_targets CONFIGURE_DEPENDS tests/fuzz/fuzz_*.c)
file(GLOB fuzz_shared CONFIGURE_DEPENDS tests/fuzz/*.c)
list(FILTER fuzz_shared EXCLUDE REGEX "/fuzz_[^/]*$")

# An archive, so replay.c's main is linked only where libFuzzer has not brought its own.
add_library(fuzz_support STATIC ${fuzz_shared})
target_include_directories(fuzz_support PUBLIC src)
target_link_libraries(fuzz_support PUBLIC netkiln_static ${KILN_DEPENDENCIES})
target_link_options(fuzz_support INTERFACE LINKER:--wrap=mmap,--wrap=munmap)

if(KILN_FUZZ)
  if(NOT CMAKE_C_COMPILER_ID MATCHES "Clang" OR NOT KILN_SANITIZE)
    message(FATAL_ERROR "KILN_FUZZ needs clang and KILN_SANITIZE=address,undefined")
  endif()
  target_compile_options(netkiln_objects PRIVATE -O1 -fsanitize=fuzzer-no-link)
  # Counting the branches of the vector kernels would take most of the time, and guide nothing.
  file(GLOB fuzz_kernels src/cpu/kernels/*.c)
  set_property(SOURCE ${fuzz_kernels} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
endif()

foreach(source ${fuzz_targets})
  get_filename_component(program ${source} NAME_WE)
  string(REGEX REPLACE "^fuzz_" "" name ${program})
  if(KILN_FUZZ)
    add_executable(${program} ${source})
    target_link_options(${program} PRIVATE -fsanitize=fuzzer)
  else()
    set(program replay_${name})
    add_executable(${program} ${source})
    add_test(NAME ${program} COMMAND ${program} ${PROJECT_SOURCE_DIR}/tests/fuzz/inputs/${name})
    set_tests_properties(${program} PROPERTIES TIMEOUT 300)
  endif()
  target_link_libraries(${program} PRIVATE fuzz_support)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY fuzz)
endforeach()
