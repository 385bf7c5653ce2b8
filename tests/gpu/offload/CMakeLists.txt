muster_test(gpu_offload muster::builder muster::cluster muster::executors muster::gpu muster::kernels)
muster_keep_kernels(gpu_offload)
