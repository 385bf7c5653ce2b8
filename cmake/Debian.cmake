# `cpack` makes one Debian package of the program and the library. With
# -D CPACK_DEB_COMPONENT_INSTALL=ON it makes muster-runtime and muster-development instead.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME muster)
set(CPACK_PACKAGE_CONTACT "The Muster project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "runtime for federated computations")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "Muster runs typed programs that broadcast, map and aggregate over a server and\nmany clients, TensorFlow Federated's among them.")
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_COMPONENTS_ALL runtime development)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_SOURCE_GENERATOR "")

set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS dataset-fashion-mnist)
set(CPACK_MUSTER_LINKED_FILES ${MUSTER_LIBRARY_FILES} ${absl_CONFIG})
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/DebianDepends.cmake)
include(CPack)
