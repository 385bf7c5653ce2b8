// Clients that are sites: each keeps its own rows, and the trainer sees only sums over them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "muster/executors/factory.h"
#include "muster/learning/privacy_mechanism.h"

namespace muster {

// AgreeOnBatches (muster/sites/site_training.h) makes one, and Trainer::Create takes it.
struct SiteClients {
  struct Site {
    std::string name;
    int64_t rows = 0;  // In its file, those for tests included.
  };

  std::vector<Site> sites;  // In the order of their names.
  std::shared_ptr<ExecutorFactory> factory;

  // What the sites make of their files. The last two are as in PopulationData.
  Type batch;
  int32_t classes = 0;
  Value encoding;

  // Each gives a reference to a site's batches of so many rows. If `test` is null, the sites test
  // nothing.
  using Refer = std::function<Computation::Data(const std::string& site, int64_t batch_size)>;
  Refer train;
  Refer test;

  // For each of the sites, how many passes it has had a part in so far.
  std::function<std::vector<int64_t>()> count_passes;

  // Not null if the sites clip their updates and add noise to them.
  std::shared_ptr<const PrivacyMechanism> privacy;

  // What the sites told of their columns. It is the trainer's attachment, so that a resumed run has
  // the same encoding even if a site is away.
  Value agreement;
};

}  // namespace muster
