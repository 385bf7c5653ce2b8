// The flags of `muster train` that choose its method. Each class is one heading of its --help.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "muster/learning/training.h"
#include "muster/tools/internal/command.h"

namespace muster::internal {

class OptimizerFlags {
 public:
  std::vector<Flag> Flags();
  absl::Status ApplyTo(TrainingOptions& options) const;

 private:
  std::string kind_ = "sgd";
  Optimizer optimizer_;
  std::string schedule_;
  bool shuffle_ = false;
};

class AlgorithmFlags {
 public:
  std::vector<Flag> Flags();
  absl::Status ApplyTo(TrainingOptions& options) const;

 private:
  std::string kind_ = "fedavg";
  Algorithm algorithm_;
  bool no_bias_correction_ = false;
  std::optional<std::string> weighting_;
  std::string speeds_;
  std::string local_;
  std::optional<std::string> aggregator_;
};

class PrivacyFlags {
 public:
  bool any() const {
    return clip_ || clip_quantile_ || noise_multiplier_ || epsilon_ || delta_ || correlated_ ||
           seed_;
  }
  std::vector<Flag> Flags();
  absl::Status ApplyTo(TrainingOptions& options) const;

 private:
  std::optional<double> clip_;
  std::optional<double> clip_quantile_;
  std::optional<double> noise_multiplier_;
  std::optional<double> epsilon_;
  std::optional<double> delta_;
  bool correlated_ = false;
  std::optional<int64_t> min_separation_;
  std::optional<int64_t> max_participations_;
  std::optional<uint64_t> seed_;
};

class ExperimentFlags {
 public:
  std::vector<Flag> Flags();
  absl::Status ApplyTo(TrainingOptions& options) const;

 private:
  double dropout_rate_ = 0;
  std::optional<std::string> attack_;
  std::optional<double> attack_share_;
  std::optional<double> attack_scale_;
  std::optional<std::string> target_;
  std::optional<double> client_test_share_;
};

}  // namespace muster::internal
