// The built-in federated algorithms. docs/reference/algorithms.md has their formulas.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/learning/hooks.h"

namespace muster {

struct Algorithm {
  // The server's gradient is the mean of how far the clients' weights fell.
  enum class Kind : uint8_t {
    kFedAvg,   // The server takes a step of SGD.
    kFedProx,  // The same, and clients add proximal_strength * (weights - server's) to gradients.
    kFedAvgM,  // The server takes a step of SGD with momentum.
    kFedAdam,  // The server takes a step of Adam.
    kFedYogi,  // The server takes a step of Yogi.
    kFedAdagrad,  // The server takes a step of Adagrad.
    kScaffold,    // Control variates correct each client's drift.
    kFedNova,     // Each update is normalised by the steps that made it.
    kFedBuff,     // Asynchronous, with stale updates scaled down. See Buffering.
  };

  // Reads "fedavg", "fedprox", "fedavgm", "fedadam", "fedyogi", "fedadagrad", "scaffold", "fednova"
  // or "fedbuff", which name() gives.
  static absl::StatusOr<Kind> ParseKind(std::string_view name);
  std::string_view name() const;

  // With the default of each setting that the kind has. Fails with INVALID_ARGUMENT for a setting
  // that it does not have, or that is out of range.
  absl::StatusOr<Algorithm> Completed() const;

  // Fails as Completed does.
  absl::StatusOr<AlgorithmHooks> Hooks() const;

  Kind kind = Kind::kFedAvg;
  // The adaptive kinds are kFedAdam, kFedYogi and kFedAdagrad.
  std::optional<double> server_learning_rate;  // 1, or for the adaptive kinds 0.01.
  std::optional<double> proximal_strength;     // For kFedProx: 0.01.
  // For kFedAvgM, and as the adaptive kinds' beta 1: 0.9, or for kFedAdagrad 0.
  std::optional<double> server_momentum;
  std::optional<double> adam_beta2;     // For kFedAdam and kFedYogi: 0.99.
  std::optional<double> adam_epsilon;   // For the adaptive kinds: 0.001.
  std::optional<bool> bias_correction;  // For kFedAdam: true, as in TFF. Its paper has none.

  // Whether clients count by their examples, or else all alike. The default follows each paper:
  // alike for kScaffold and kFedBuff, and by examples for the others.
  std::optional<bool> weighted;

  // For kFedBuff, as in Buffering.
  std::optional<int64_t> buffer_size;
  std::vector<double> speeds;
};

}  // namespace muster
