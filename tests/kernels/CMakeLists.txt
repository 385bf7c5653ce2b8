find_package(ZLIB REQUIRED)

muster_test(kernels muster::kernels muster::serialization ZLIB::ZLIB)
