# muster_install_for_wheel(PROGRAM MODULE)
#
# Adds the install component `wheel`, which only the Python build asks for: the program, the native
# module, the libraries that they need, those libraries' copyright notices, and the .proto files.
function(muster_install_for_wheel program module)
  find_program(MUSTER_PATCHELF patchelf REQUIRED)
  find_program(MUSTER_STRIP strip REQUIRED)
  string(CONFIGURE [=[
    set(package "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/muster")
    set(native "${package}/_native")
    # A process can have only one C and one C++ library, so those are the system's.
    set(system "^ld-linux" "^lib(c|m|mvec|dl|rt|pthread|resolv|gcc_s|stdc\\+\\+)\\.so")
    file(GET_RUNTIME_DEPENDENCIES MODULES "@module@" RESOLVED_DEPENDENCIES_VAR libraries
         PRE_EXCLUDE_REGEXES ${system})
    # The module has a copy of Protobuf of its own, which serves the program too.
    file(GET_RUNTIME_DEPENDENCIES EXECUTABLES "@program@" RESOLVED_DEPENDENCIES_VAR for_program
         PRE_EXCLUDE_REGEXES ${system} "^libprotobuf\\.so")
    list(APPEND libraries ${for_program})
    list(REMOVE_DUPLICATES libraries)

    # The loader takes any library of the same name that is already loaded. Under names of their own,
    # ours neither stand in for those of PyTorch or of Python's `ssl`, nor give way to them.
    foreach(library IN LISTS libraries)
      cmake_path(GET library FILENAME name)
      list(APPEND renamed --replace-needed "${name}" "muster-${name}")
      list(APPEND patterns "*/${name}")
    endforeach()

    function(copy_binary from to library_folder)
      execute_process(COMMAND "@MUSTER_STRIP@" --strip-unneeded -o "${to}" "${from}" COMMAND_ERROR_IS_FATAL ANY)
      execute_process(COMMAND "@MUSTER_PATCHELF@" ${renamed} "${to}" COMMAND_ERROR_IS_FATAL ANY)
      execute_process(COMMAND "@MUSTER_PATCHELF@" --set-rpath "$ORIGIN/${library_folder}" ${ARGN} "${to}"
                      COMMAND_ERROR_IS_FATAL ANY)
    endfunction()

    file(MAKE_DIRECTORY "${native}/lib" "${native}/notices")
    copy_binary("@program@" "${native}/muster" lib)
    set(module "@module@")
    cmake_path(GET module FILENAME name)
    copy_binary("${module}" "${package}/${name}" _native/lib)
    foreach(library IN LISTS libraries)
      cmake_path(GET library FILENAME name)
      copy_binary("${library}" "${native}/lib/muster-${name}" . --set-soname "muster-${name}")
    endforeach()

    execute_process(COMMAND dpkg-query --search ${patterns} OUTPUT_VARIABLE owners ERROR_QUIET)
    string(REGEX REPLACE ":[^\n]*\n" ";" packages "${owners}")
    foreach(owner IN LISTS packages)
      if(EXISTS "/usr/share/doc/${owner}/copyright")
        file(COPY_FILE "/usr/share/doc/${owner}/copyright" "${native}/notices/${owner}")
      endif()
    endforeach()
  ]=] code @ONLY)
  install(CODE "${code}" COMPONENT wheel EXCLUDE_FROM_ALL)

  file(GLOB schemas ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../muster/proto/*.proto)
  install(FILES ${schemas} DESTINATION muster/proto COMPONENT wheel EXCLUDE_FROM_ALL)

  # nanobind is compiled into the module.
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_cmake
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  file(GLOB licence ${nanobind_cmake}/../../nanobind-*.dist-info/licenses/LICENSE)
  install(FILES ${licence} DESTINATION muster/_native/notices RENAME nanobind COMPONENT wheel EXCLUDE_FROM_ALL)
endfunction()
