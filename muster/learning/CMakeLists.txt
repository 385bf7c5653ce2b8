muster_layer(learning
  PUBLIC muster::builder muster::data muster::executors
  PRIVATE muster::serialization)
