find_package(ZLIB REQUIRED)

muster_test(data muster::data ZLIB::ZLIB)
