# Only these two files may use more than the baseline instruction set; the library asks the
# processor before it calls into them.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(src/cpu/kernels/avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mbmi")
  set_source_files_properties(src/cpu/kernels/avx512.c PROPERTIES COMPILE_OPTIONS "-mavx512f;-mfma;-mbmi")
endif()

# On Arm, GCC hoists loads before it allocates registers, and the wide tiles then spill their sums.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64" AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(src/cpu/kernels/neon.c PROPERTIES COMPILE_OPTIONS -fno-schedule-insns)
endif()

if(KILN_SANITIZE)
  target_compile_definitions(netkiln_objects PRIVATE KN_PLAIN_KERNELS)
endif()
