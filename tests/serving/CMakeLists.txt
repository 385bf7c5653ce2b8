muster_test(serving muster::serving muster::kernels)
target_sources(serving_test PRIVATE ../service/fixtures.cc)
