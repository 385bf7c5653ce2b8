find_package(ZLIB REQUIRED)

muster_layer(learning
  PUBLIC muster::builder muster::executors
  PRIVATE muster::serialization ZLIB::ZLIB)
