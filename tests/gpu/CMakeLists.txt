muster_test(gpu muster::gpu muster::builder muster::kernels)
