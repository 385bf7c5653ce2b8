find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(ZLIB REQUIRED)

muster_test(kernels muster::kernels muster::serialization Eigen3::Eigen ZLIB::ZLIB)

# The vector kernels are compiled for each instruction set, and the widest would hide the other.
add_test(NAME kernels_avx2 COMMAND kernels_test "[nn]" WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(kernels_avx2 PROPERTIES ENVIRONMENT MUSTER_MAX_ISA=AVX2 TIMEOUT 600)
