// The optimiser with which each client trains. Its formulas are those of torch.optim.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace muster {

// Each client starts it afresh in each round. For 16-bit weights it computes in float32, and rounds
// the weights after each step.
struct Optimizer {
  enum class Kind : uint8_t { kSgd, kAdam, kAdamW, kRmsProp, kAdagrad };

  // Weights that share their settings. A setting that is left out has PyTorch's default.
  struct Group {
    // The names of its weights. If left out, it has all that no other group names. A weight that is
    // in no group stays as it is. The name of a frozen tensor is ignored.
    std::optional<std::vector<std::string>> weights;

    std::optional<double> learning_rate;
    std::optional<double> weight_decay;
    bool maximize = false;
    std::optional<double> momentum;                   // SGD and RMSprop.
    std::optional<double> dampening;                  // SGD.
    bool nesterov = false;                            // SGD.
    std::optional<double> beta1;                      // Adam and AdamW.
    std::optional<double> beta2;                      // Adam and AdamW.
    bool amsgrad = false;                             // Adam and AdamW.
    bool decoupled_weight_decay = false;              // Adam. AdamW's always is.
    std::optional<double> epsilon;                    // All but SGD.
    std::optional<double> alpha;                      // RMSprop.
    bool centered = false;                            // RMSprop.
    std::optional<double> learning_rate_decay;        // Adagrad.
    std::optional<double> initial_accumulator_value;  // Adagrad.
  };

  // Reads "sgd", "adam", "adamw", "rmsprop" or "adagrad", which name() gives, in any case.
  static absl::StatusOr<Kind> ParseKind(std::string_view name);
  std::string_view name() const;

  static Optimizer Sgd(double learning_rate) {
    Optimizer sgd;
    sgd.groups[0].learning_rate = learning_rate;
    return sgd;
  }

  // With the default of each setting that the kind has. Fails with INVALID_ARGUMENT for a setting
  // that it does not have, or that is out of range.
  absl::StatusOr<Optimizer> Completed() const;

  Kind kind = Kind::kSgd;
  std::vector<Group> groups = {Group()};

  // Before each step, as torch.nn.utils.clip_grad_norm_ over all the weights, and then as
  // clip_grad_value_.
  std::optional<double> clip_norm;
  std::optional<double> clip_value;
};

}  // namespace muster
