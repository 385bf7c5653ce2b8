muster_test(types muster::types)
