// Everything that decides what a round computes.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "muster/learning/round/layout.h"
#include "muster/learning/round/optimizer_writer.h"
#include "muster/learning/trainer.h"

namespace muster::internal {

struct RoundPlan {
  // `step` is a Model's, and `parameter` is the <W,U,F,B> of that model. It sets no aggregator.
  static absl::StatusOr<RoundPlan> Create(const Computation& step, const Type& parameter,
                                          const TrainerOptions& options);

  Computation step;
  Type frozen;
  Type batch;
  Layout layout;
  OptimizerWriter optimizer;
  AlgorithmHooks hooks;

  int64_t batch_size = 0;
  int64_t epochs = 1;
  bool shuffle = false;
  std::optional<Attack> attack;  // If it flips labels, with their column.

  const Aggregator* aggregator = nullptr;  // Null for the weighted mean.
  bool is_private = false;
  // The message is then a plain sum, and has how far the weights moved, since that is what a site
  // can mask, and quantise with a small error.
  bool on_sites = false;
  int64_t cohort = 0;  // AlgorithmTraits::cohort.
};

}  // namespace muster::internal
