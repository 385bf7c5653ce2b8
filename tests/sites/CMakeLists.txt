muster_test(sites muster::sites)
