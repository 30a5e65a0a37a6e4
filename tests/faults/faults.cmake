# These programs replace malloc or stand between the library and the system, so each lists its own
# files.
function(add_fault_test name)
  cmake_parse_arguments(PARSE_ARGV 1 TEST "" "" "WITH;WRAP")
  list(TRANSFORM TEST_WITH PREPEND faults/)
  list(TRANSFORM TEST_WRAP PREPEND LINKER:--wrap=)
  add_executable(${name} faults/${name}.c faults/subjects.c ${TEST_WITH})
  target_link_libraries(${name} PRIVATE test_support)
  target_link_options(${name} PRIVATE ${TEST_WRAP})
  add_test(NAME ${name} COMMAND ${name})
endfunction()

add_fault_test(test_allocations WITH given_models.c heap.c scratch.c sweep.c WRAP pthread_create)
add_fault_test(test_interruptions WITH calls.c scratch.c
               WRAP open openat fwrite fflush fsync linkat rename renameat mkdir mkdirat unlink
                    unlinkat rmdir)
add_fault_test(test_steady_memory WITH heap.c)
add_fault_test(test_threads)
