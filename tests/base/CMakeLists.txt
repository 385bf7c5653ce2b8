muster_test(base muster::base)
