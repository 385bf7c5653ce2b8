// The variants of federated averaging.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace muster {

struct Algorithm {
  // The server's gradient is the mean of how far the clients' weights fell.
  enum class Kind : uint8_t {
    kFedAvg,   // The server takes a step of SGD.
    kFedProx,  // The same, and clients add proximal_strength * (weights - server's) to gradients.
    kFedAvgM,  // The server takes a step of SGD with momentum.
    kFedAdam,  // The server takes a step of Adam.
  };

  // Reads "fedavg", "fedprox", "fedavgm" or "fedadam", which name() gives.
  static absl::StatusOr<Kind> ParseKind(std::string_view name);
  std::string_view name() const;

  // With the default of each setting that the kind has. Fails with INVALID_ARGUMENT for a setting
  // that it does not have, or that is out of range.
  absl::StatusOr<Algorithm> Completed() const;

  Kind kind = Kind::kFedAvg;
  std::optional<double> server_learning_rate;  // 1, or for kFedAdam 0.01.
  std::optional<double> proximal_strength;     // For kFedProx: 0.01.
  std::optional<double> server_momentum;       // For kFedAvgM, and as kFedAdam's beta 1: 0.9.
  std::optional<double> adam_beta2;            // 0.99.
  std::optional<double> adam_epsilon;          // 0.001.
};

}  // namespace muster
