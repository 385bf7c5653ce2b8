# muster::muster, and what `cmake --install` puts in place. The component `runtime` is the program,
# and `development` is the library.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

add_library(muster_library INTERFACE)
add_library(muster::muster ALIAS muster_library)
set_target_properties(muster_library PROPERTIES EXPORT_NAME muster)

# For a project that builds Muster inside its own; the installed package sets it too.
set(Muster_PROTO_DIR ${PROJECT_SOURCE_DIR} CACHE INTERNAL "")

# The libraries that Muster's public headers need, and so its users' programs do.
set(MUSTER_PUBLIC_TARGETS "^(muster|absl|Threads)::")

# Appends to the list `out` the files that linking with `link`, a target or a file, comes down to.
function(muster_library_files out link)
  string(REGEX REPLACE "^\\$<LINK_ONLY:(.*)>$" "\\1" link "${link}")
  if(NOT TARGET "${link}")
    list(APPEND ${out} "${link}")
    return(PROPAGATE ${out})
  endif()
  get_target_property(type ${link} TYPE)
  if(NOT type STREQUAL "INTERFACE_LIBRARY")
    get_target_property(file ${link} LOCATION)
    list(APPEND ${out} "${file}")
  endif()
  get_property(further TARGET ${link} PROPERTY INTERFACE_LINK_LIBRARIES)
  foreach(next IN LISTS further)
    muster_library_files(${out} "${next}")
  endforeach()
  return(PROPAGATE ${out})
endfunction()

# Makes a layer a part of muster::muster. Once installed, it names the files of the other libraries
# that it was built against, so its users need neither their headers nor their CMake packages.
function(muster_export_layer name)
  if(name STREQUAL "tools")
    return()
  endif()
  set(target muster_${name})
  # Generated code is no part of the API. The layers that use it bring it along.
  file(GLOB headers CONFIGURE_DEPENDS *.h)
  if(headers)
    set_property(TARGET muster_library APPEND PROPERTY INTERFACE_LINK_LIBRARIES muster::${name})
  endif()
  if(NOT MUSTER_INSTALL)
    return()
  endif()

  get_property(links TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES)
  set(exported "")
  set(files "")
  foreach(link IN LISTS links)
    string(REGEX REPLACE "^\\$<LINK_ONLY:(.*)>$" "\\1" bare "${link}")
    if(bare MATCHES "${MUSTER_PUBLIC_TARGETS}")
      list(APPEND exported "${link}")
    else()
      list(APPEND exported "$<BUILD_INTERFACE:${link}>")
      muster_library_files(files "${link}")
    endif()
  endforeach()
  list(REMOVE_DUPLICATES files)
  set_property(GLOBAL APPEND PROPERTY MUSTER_LIBRARY_FILES ${files})
  list(TRANSFORM files REPLACE "^(.+)$" "$<INSTALL_INTERFACE:$<LINK_ONLY:\\1>>")
  set_property(TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES ${exported} ${files})
  set_property(TARGET ${target} PROPERTY EXPORT_NAME ${name})

  install(TARGETS ${target} EXPORT MusterTargets COMPONENT development
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(FILES ${headers} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/muster/${name}
          COMPONENT development)
endfunction()

# Call it after the last layer.
function(muster_install_package)
  get_property(MUSTER_LIBRARY_FILES GLOBAL PROPERTY MUSTER_LIBRARY_FILES)
  list(FILTER MUSTER_LIBRARY_FILES INCLUDE REGEX "^/")
  list(REMOVE_DUPLICATES MUSTER_LIBRARY_FILES)

  set(folder ${CMAKE_INSTALL_LIBDIR}/cmake/Muster)
  set(generated ${PROJECT_BINARY_DIR}/package)
  file(RELATIVE_PATH MUSTER_TO_INCLUDES ${CMAKE_INSTALL_FULL_LIBDIR}/cmake/Muster
       ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/MusterConfig.cmake.in ${generated}/MusterConfig.cmake @ONLY)
  write_basic_package_version_file(${generated}/MusterConfigVersion.cmake
                                   COMPATIBILITY SameMinorVersion)
  install(TARGETS muster_library EXPORT MusterTargets COMPONENT development)
  install(EXPORT MusterTargets NAMESPACE muster:: DESTINATION ${folder} COMPONENT development)
  install(FILES ${generated}/MusterConfig.cmake ${generated}/MusterConfigVersion.cmake
          DESTINATION ${folder} COMPONENT development)
  if(TARGET muster)
    install(TARGETS muster COMPONENT runtime)
    install(FILES muster/tools/completion.bash RENAME muster COMPONENT runtime
            DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
    # Building the program then leaves all that is installed.
    get_property(layers TARGET muster_library PROPERTY INTERFACE_LINK_LIBRARIES)
    add_dependencies(muster ${layers})
  endif()
  if(PROJECT_IS_TOP_LEVEL)
    include(cmake/Debian.cmake)
  endif()
endfunction()
