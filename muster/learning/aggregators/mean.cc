#include "muster/base/status.h"
#include "muster/builder/math.h"
#include "muster/learning/aggregators.h"

namespace muster {
namespace {

class UnweightedMean final : public Aggregator {
 public:
  std::string Describe() const override { return "unweighted-mean"; }

  // An algorithm that sends more, as FedNova does, averages the rest by its own weights.
  absl::Status Check(const AlgorithmTraits& algorithm) const override {
    if (!algorithm.sends_more) return absl::OkStatus();
    return InvalidArgument("the unweighted mean cannot be used with ", Quote(algorithm.name),
                           ", whose other messages would keep their weights; set the algorithm's "
                           "`weighted` instead");
  }

  Message Send(const ClientInput& client) const override {
    return {.value = client.update, .weight = Sign(client.weight)};
  }
};

}  // namespace

SharedAggregator MakeMean(bool weighted) {
  if (weighted) return std::make_shared<Aggregator>();
  return std::make_shared<UnweightedMean>();
}

}  // namespace muster
