muster_test(sites muster::sites)
add_subdirectory(secure)
