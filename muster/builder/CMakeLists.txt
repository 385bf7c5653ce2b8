muster_layer(builder PUBLIC muster::values PRIVATE muster::kernels)
