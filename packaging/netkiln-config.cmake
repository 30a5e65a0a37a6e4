# find_package(netkiln) gives netkiln::netkiln, the shared library, and netkiln::static, which also
# needs the development files of Jansson, libjpeg, libpng and zlib where the linker looks.
include("${CMAKE_CURRENT_LIST_DIR}/netkiln-targets.cmake")
