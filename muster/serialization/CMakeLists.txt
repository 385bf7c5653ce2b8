find_package(ZLIB REQUIRED)

muster_layer(serialization PUBLIC muster::values PRIVATE muster::proto ZLIB::ZLIB)
