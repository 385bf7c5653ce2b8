muster_layer(serving PUBLIC muster::builder muster::service PRIVATE muster::kernels muster::proto)
