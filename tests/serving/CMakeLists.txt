muster_test(serving muster::serving)
target_sources(serving_test PRIVATE ../service/fixtures.cc)
