muster_layer(values PUBLIC muster::types)
