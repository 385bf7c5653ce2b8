# muster_install_for_wheel(PROGRAM)
#
# Adds the install component `wheel`, which only the Python build asks for: the program, every library
# that it needs but glibc's, and their copyright notices.
function(muster_install_for_wheel program)
  find_program(MUSTER_PATCHELF patchelf REQUIRED)
  find_program(MUSTER_STRIP strip REQUIRED)
  string(CONFIGURE [=[
    set(native "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/muster/_native")
    file(GET_RUNTIME_DEPENDENCIES EXECUTABLES "@program@" RESOLVED_DEPENDENCIES_VAR libraries
         PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|mvec|dl|rt|pthread|resolv)\\.so")

    file(MAKE_DIRECTORY "${native}/lib" "${native}/notices")
    execute_process(COMMAND "@MUSTER_STRIP@" -o "${native}/muster" "@program@" COMMAND_ERROR_IS_FATAL ANY)
    # Unlike a RUNPATH, an RPATH also serves the libraries' own needs, and goes before LD_LIBRARY_PATH.
    execute_process(COMMAND "@MUSTER_PATCHELF@" --force-rpath --set-rpath "$ORIGIN/lib" "${native}/muster"
                    COMMAND_ERROR_IS_FATAL ANY)

    foreach(library IN LISTS libraries)
      # A wheel cannot hold a link, so the file takes the name by which it is needed.
      cmake_path(GET library FILENAME name)
      file(REAL_PATH "${library}" real)
      file(COPY_FILE "${real}" "${native}/lib/${name}")
      list(APPEND patterns "*/${name}")
    endforeach()

    execute_process(COMMAND dpkg-query --search ${patterns} OUTPUT_VARIABLE owners ERROR_QUIET)
    string(REGEX REPLACE ":[^\n]*\n" ";" packages "${owners}")
    foreach(package IN LISTS packages)
      if(EXISTS "/usr/share/doc/${package}/copyright")
        file(COPY_FILE "/usr/share/doc/${package}/copyright" "${native}/notices/${package}")
      endif()
    endforeach()
  ]=] code @ONLY)
  install(CODE "${code}" COMPONENT wheel EXCLUDE_FROM_ALL)
endfunction()
