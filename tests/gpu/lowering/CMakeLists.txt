find_package(ZLIB REQUIRED)

muster_test(lowering muster::gpu muster::kernels muster::serialization ZLIB::ZLIB)
target_sources(lowering_test PRIVATE ${PROJECT_SOURCE_DIR}/tests/kernels/golden.cc)
muster_keep_kernels(lowering)
