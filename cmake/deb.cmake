# The Debian package, which `make deb` builds with the prefix /usr.
set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "netkiln maintainers <maintainers@netkiln.invalid>"
    CACHE STRING "The Maintainer field of the Debian package")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "convert, verify and run neural networks without a framework")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION [[
netkiln takes a trained network from a PyTorch, Paddle, MindSpore or
safetensors checkpoint to an ONNX, MindIR or AIR file, checks that the file
computes the same thing, and runs it.

This package holds the command, the shared and static C libraries and their
headers.]])
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)

# dpkg-shlibdeps finds what is linked. libcurl is loaded when a download starts.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libcurl4, ca-certificates")
# For the static library.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libjansson-dev, libjpeg-dev, libpng-dev, zlib1g-dev")
# CPack can write this file too, but warns of the plug-in, which has no soname.
file(WRITE ${generated}/shlibs "libnetkiln 0 netkiln (>= ${PROJECT_VERSION})\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${generated}/shlibs ${packaging}/debian/triggers)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_PRE_BUILD_SCRIPTS ${packaging}/debian/arrange.cmake)
include(CPack)
