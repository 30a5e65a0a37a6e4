cmake_minimum_required(VERSION 3.20)
project(netkiln VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "From a checkpoint to a verified model file and a fast answer")

option(KILN_BUILD_TESTS "Build the C tests, which need cmocka" OFF)
option(KILN_WERROR "Treat warnings as errors" OFF)
set(KILN_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_C_FLAGS_RELEASE "-O2")

if(CMAKE_C_BYTE_ORDER STREQUAL "BIG_ENDIAN" OR NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
  message(FATAL_ERROR "netkiln maps weight files as they are, so it needs a 64-bit little-endian machine")
endif()

# Contraction is off so that results do not depend on the compiler: kernels ask for FMA by name.
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -Wformat=2 -Wno-format-nonliteral -Wno-missing-field-initializers
                    -ffp-contract=off)
add_compile_definitions(_GNU_SOURCE)
if(KILN_WERROR)
  add_compile_options(-Werror)
endif()
if(KILN_SANITIZE)
  add_compile_options(-fsanitize=${KILN_SANITIZE} -fno-sanitize-recover=all -g1 -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${KILN_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
# Only the header: the library itself is loaded when a download starts.
find_path(CURL_INCLUDE_DIR curl/curl.h REQUIRED)
set(KILN_DEPENDENCIES PkgConfig::JANSSON ZLIB::ZLIB JPEG::JPEG PNG::PNG Threads::Threads
                      ${CMAKE_DL_LIBS} m)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/cuda/(lower|run)/[^/]*$")
add_library(netkiln_objects OBJECT ${library_sources})
target_include_directories(netkiln_objects PRIVATE include src ${CURL_INCLUDE_DIR})
target_compile_definitions(netkiln_objects PRIVATE KN_VERSION="${PROJECT_VERSION}")
target_link_libraries(netkiln_objects PRIVATE ${KILN_DEPENDENCIES})
include(cmake/kernels.cmake)

add_library(netkiln SHARED $<TARGET_OBJECTS:netkiln_objects>)
set_target_properties(netkiln PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
set(exports ${PROJECT_SOURCE_DIR}/cmake/netkiln.map)
target_link_options(netkiln PRIVATE LINKER:--version-script=${exports})
set_property(TARGET netkiln APPEND PROPERTY LINK_DEPENDS ${exports})
# For this tree's own programs, which reach internal functions. Users get cmake/archive.cmake's.
add_library(netkiln_static STATIC $<TARGET_OBJECTS:netkiln_objects>)
set_target_properties(netkiln_static PROPERTIES OUTPUT_NAME netkiln_internal)
foreach(library netkiln netkiln_static)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE ${KILN_DEPENDENCIES})
endforeach()

include(cmake/cuda.cmake)
include(cmake/python.cmake)

# Linked statically, so that the command can be copied elsewhere. It sees only the public headers.
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(netkiln_cli ${cli_sources})
set_target_properties(netkiln_cli PROPERTIES OUTPUT_NAME netkiln)
target_link_libraries(netkiln_cli PRIVATE netkiln_static PkgConfig::JANSSON Threads::Threads m)

# examples/NAME.c becomes examples/NAME in the build folder, linked as a user's program would be.
file(GLOB example_sources CONFIGURE_DEPENDS examples/*.c)
foreach(source ${example_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(example_${name} ${source})
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name}
                                                   RUNTIME_OUTPUT_DIRECTORY examples)
  target_link_libraries(example_${name} PRIVATE netkiln m)
endforeach()

if(SKBUILD)
  include(cmake/wheel.cmake)
elseif(NOT KILN_SANITIZE)
  include(cmake/archive.cmake)
  include(cmake/install.cmake)
  include(cmake/deb.cmake)
endif()

if(KILN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  include(cmake/fuzz.cmake)
endif()
