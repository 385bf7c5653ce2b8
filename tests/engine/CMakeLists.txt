muster_test(engine muster::kernels)
