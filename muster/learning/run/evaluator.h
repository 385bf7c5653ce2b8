// Testing a model on data.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/learning/trainer.h"

namespace muster::internal {

// It runs at the server, so no test data goes to a pool's workers. Only sites test for themselves.
class Evaluator {
 public:
  // The model must have `evaluate`.
  static absl::StatusOr<Evaluator> Create(const Model& model, int64_t batch_size, Context context);

  // "loss", and then the metrics'.
  const std::vector<std::string>& names() const { return names_; }

  // Checks those that are in memory.
  absl::Status Check(std::span<const ClientData> parts) const;

  // The means over all the parts.
  absl::StatusOr<Figures> Evaluate(const ModelTensors& tensors, std::span<const ClientData> parts,
                                   const InvokeOptions& options) const;

  // The means for each client.
  absl::StatusOr<std::vector<Figures>> EvaluateEach(
      const std::function<absl::StatusOr<ModelTensors>(int64_t)>& tensors_of,
      std::span<const ClientData> clients, const InvokeOptions& options) const;

  // The means over the test rows of all the sites, or no figures if they have none. Call the first
  // once beforehand.
  absl::Status PrepareForSites();
  absl::StatusOr<Figures> EvaluateAtSites(const ModelTensors& tensors, const SiteClients& sites,
                                          const InvokeOptions& options) const;

  // The names that Spread gives.
  std::vector<std::string> SpreadNames() const;

  // The mean, standard deviation, least and greatest of each figure, over the clients for which it
  // is a number.
  Figures Spread(const std::vector<Figures>& clients) const;

 private:
  // The sum over the rows of each figure, and then the number of rows.
  using Sums = std::vector<double>;

  Evaluator(Computation add_up, Context context)
      : add_up_(std::move(add_up)), context_(std::move(context)) {}

  Pending<Value> Start(const ModelTensors& tensors, const Value& columns,
                       const InvokeOptions& options) const;
  Figures Means(const Sums& sums) const;

  Computation add_up_;
  std::optional<Computation> add_up_at_sites_;
  Context context_;
  Type batch_;
  int64_t batch_size_ = 0;
  std::vector<std::string> names_;
};

}  // namespace muster::internal
