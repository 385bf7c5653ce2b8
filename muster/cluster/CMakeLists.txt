muster_layer(cluster PUBLIC muster::service PRIVATE muster::kernels muster::proto)
