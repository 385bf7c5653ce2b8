find_package(Boost 1.81 REQUIRED)

muster_layer(executors PUBLIC muster::engine PRIVATE Boost::headers muster::builder muster::kernels)
