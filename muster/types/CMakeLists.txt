muster_layer(types PUBLIC muster::base)
