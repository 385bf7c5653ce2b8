muster_layer(learning
  PUBLIC muster::builder muster::data muster::executors muster::privacy
  PRIVATE muster::serialization)
