# The toolchain of scripts/test-cross.sh: Debian's cross compiler for KILN_CROSS_CPU, with the
# libraries unpacked under KILN_CROSS_ROOT. The tests run under qemu-user.
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES KILN_CROSS_CPU KILN_CROSS_ROOT)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR ${KILN_CROSS_CPU})
set(triplet ${KILN_CROSS_CPU}-linux-gnu)
set(CMAKE_C_COMPILER ${triplet}-gcc)
set(CMAKE_LIBRARY_ARCHITECTURE ${triplet})

set(CMAKE_FIND_ROOT_PATH ${KILN_CROSS_ROOT})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(ENV{PKG_CONFIG_PATH} "")
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${KILN_CROSS_ROOT})
set(ENV{PKG_CONFIG_LIBDIR} ${KILN_CROSS_ROOT}/usr/lib/${triplet}/pkgconfig)
set(CMAKE_C_STANDARD_INCLUDE_DIRECTORIES ${KILN_CROSS_ROOT}/usr/include/${triplet}
                                         ${KILN_CROSS_ROOT}/usr/include)
set(library_path ${KILN_CROSS_ROOT}/usr/lib/${triplet}:${KILN_CROSS_ROOT}/lib/${triplet})
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,-rpath-link,${library_path})

# The C library comes first from the compiler's own copy, so that it matches the loader.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-${KILN_CROSS_CPU} -cpu max -L /usr/${triplet}
                                  -E LD_LIBRARY_PATH=/usr/${triplet}/lib:${library_path})
