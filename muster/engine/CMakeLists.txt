muster_layer(engine PUBLIC muster::values)
