muster_test(service executor_contract muster::service)
