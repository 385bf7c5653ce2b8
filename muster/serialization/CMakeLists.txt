muster_layer(serialization PUBLIC muster::values PRIVATE muster::proto)
