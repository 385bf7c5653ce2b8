#include "muster/sites/noise_at_sites.h"

#include <numeric>

#include "muster/base/status.h"
#include "muster/builder/math.h"

namespace muster {
namespace {

class BareUpdates final : public Aggregator {
 public:
  explicit BareUpdates(int64_t sites) : sites_(sites) {}

  std::string Describe() const override { return "noise-at-sites"; }

  Message Send(const ClientInput& client) const override {
    return {.weight = 1, .sum = client.update};
  }

  Result Combine(const ServerInput& server) const override {
    return {server.sum / static_cast<double>(sites_)};
  }

 private:
  int64_t sites_;
};

class NoisyRun final : public PrivateRun {
 public:
  explicit NoisyRun(int64_t sites) : sites_(sites), aggregator_(sites) {}

  const Aggregator& aggregator() const override { return aggregator_; }
  bool exhausted() const override { return false; }

  absl::StatusOr<std::vector<int64_t>> Charge(int64_t /*round*/) override {
    std::vector<int64_t> all(sites_);
    std::iota(all.begin(), all.end(), 0);
    return all;
  }

  Value ledger() const override { return {}; }
  absl::StatusOr<Value> Release(Value sum) override { return sum; }
  Figures Commit() override { return {}; }

 private:
  int64_t sites_;
  BareUpdates aggregator_;
};

class NoiseAtSites final : public PrivacyMechanism {
 public:
  std::string Describe() const override { return "noise-at-sites"; }

  absl::StatusOr<std::unique_ptr<PrivateRun>> Start(const Run& run) const override {
    const std::string aggregator = run.aggregator != nullptr ? run.aggregator->Describe() : "mean";
    if (aggregator != "mean" && aggregator != "unweighted-mean") {
      return InvalidArgument("sites that add noise cannot use the aggregator ", Quote(aggregator));
    }
    if (run.cohort != static_cast<double>(run.clients)) {
      return InvalidArgument("with sites that add noise, every site must be in every round");
    }
    return std::make_unique<NoisyRun>(run.clients);
  }
};

}  // namespace

std::shared_ptr<const PrivacyMechanism> MakeNoiseAtSites() {
  return std::make_shared<const NoiseAtSites>();
}

}  // namespace muster
