muster_test(serialization muster::executors muster::serialization)
