# Compiler settings, and the optional tools that make builds faster.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# -O2 with the loop vectoriser runs as fast as -O3 here, and compiles much sooner.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# Without a build type CMake would not optimise at all.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  string(PREPEND CMAKE_CXX_FLAGS "${CMAKE_CXX_FLAGS_RELEASE} ")
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 reports false positives for these four inside std::variant, std::optional and std::string.
  add_compile_options(-fvect-cost-model=dynamic -Wno-maybe-uninitialized -Wno-restrict
                      -Wno-array-bounds -Wno-stringop-overflow)
endif()

# No fast-math. The compiler may not fuse a multiply and an add on its own, so that a vectorised
# loop and its scalar tail round alike; kernels that want fused arithmetic ask for it.
add_compile_options(-ffp-contract=off -fno-math-errno -Wall -Wextra -Wno-missing-field-initializers
                    -Wno-sign-compare)
if(MUSTER_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()

find_program(MUSTER_CCACHE ccache)
if(MUSTER_CCACHE AND PROJECT_IS_TOP_LEVEL)
  # Paths relative to the checkout let every clone share one cache. The rest is what ccache needs
  # for precompiled headers.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
      CCACHE_SLOPPINESS=pch_defines,time_macros CCACHE_PCH_EXTSUM=1 ${MUSTER_CCACHE})
endif()

find_program(MUSTER_MOLD mold)
if(MUSTER_MOLD AND PROJECT_IS_TOP_LEVEL)
  add_link_options(-fuse-ld=mold)
endif()
add_link_options(-Wl,--as-needed)
