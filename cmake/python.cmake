# The C part of the Python package, which lies beside the library. It keeps to Python's stable ABI,
# so the headers of any Python from 3.11 on serve for all.
if(Python_EXECUTABLE)
  set(python "${Python_EXECUTABLE}")
elseif(DEFINED ENV{PYTHON})
  set(python "$ENV{PYTHON}")
else()
  set(python python3)
endif()

if(NOT KILN_PYTHON_INCLUDE_DIR AND (SKBUILD OR NOT CMAKE_CROSSCOMPILING))
  execute_process(COMMAND "${python}" -c
    "import sys, sysconfig; sys.version_info < (3, 11) or print(sysconfig.get_path('include'))"
    OUTPUT_VARIABLE python_headers OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_path(KILN_PYTHON_INCLUDE_DIR Python.h PATHS "${python_headers}" NO_DEFAULT_PATH)
endif()
if(NOT KILN_PYTHON_INCLUDE_DIR)
  set(absence "it needs Python 3.11 or newer with its headers (on Debian, python3-dev)")
  if(SKBUILD)
    message(FATAL_ERROR "The Python package cannot be built: ${absence}")
  endif()
  message(STATUS "The Python package is left out: ${absence}")
  return()
endif()

file(GLOB python_sources CONFIGURE_DEPENDS python/native/*.c)
add_library(netkiln_python MODULE ${python_sources})
target_include_directories(netkiln_python SYSTEM PRIVATE "${KILN_PYTHON_INCLUDE_DIR}")
target_link_libraries(netkiln_python PRIVATE netkiln Threads::Threads)
