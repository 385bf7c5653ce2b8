muster_test(values muster::values)
