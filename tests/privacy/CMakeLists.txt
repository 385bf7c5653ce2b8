muster_test(privacy muster::privacy)
