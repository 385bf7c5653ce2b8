# Run by `cpack`. dpkg-shlibdeps finds what the program needs; this adds the packages that hold what
# a user of the static library links with.

cmake_minimum_required(VERSION 3.25)
if(NOT CPACK_GENERATOR STREQUAL "DEB")
  return()
endif()

execute_process(COMMAND dpkg-query --search ${CPACK_MUSTER_LINKED_FILES}
                OUTPUT_VARIABLE owners ERROR_VARIABLE complaint RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "A library that Muster was built against is in no Debian package: ${complaint}")
endif()
string(REGEX REPLACE ":[^\n]*\n" ";" packages "${owners}")
list(FILTER packages INCLUDE REGEX ".")
list(REMOVE_DUPLICATES packages)
list(SORT packages)
list(JOIN packages ", " depends)

if(CPACK_DEB_COMPONENT_INSTALL)
  set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS "${depends}")
  set(CPACK_DEBIAN_PACKAGE_CONFLICTS muster)
else()
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "${depends}")
endif()
