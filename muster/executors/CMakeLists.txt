muster_layer(executors PUBLIC muster::engine PRIVATE muster::builder muster::kernels)
