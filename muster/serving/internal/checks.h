// Holding signatures to the rules of batching, and values to signatures. Every failure is
// INVALID_ARGUMENT.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "muster/serving/batching/batch_policy.h"
#include "muster/serving/batching/rows.h"
#include "muster/serving/binding.h"
#include "muster/serving/signature.h"

namespace muster::serving::internal {

// Checks the signature and the options. Gives the batch size that they allow, or 0 for none.
absl::StatusOr<int64_t> ChooseBatchSize(const Signature& signature, const BindOptions& options);

// Fits the arguments of calls to one function's parameters.
class ArgumentChecker {
 public:
  ArgumentChecker(const FunctionInfo& function, const BatchPolicy& policy);

  // Gives the tuple of arguments the parameters' names, and says how much of a batch it is. Gives
  // nothing for a call that runs alone.
  absl::StatusOr<std::optional<Share>> Fit(Value& arguments) const;

 private:
  // The form that the first tensor suggests. The others have yet to be checked.
  std::optional<Share> ShareOf(const Value& arguments) const;
  absl::Status CheckWhole(const Value& arguments) const;
  absl::Status CheckSlice(const Value& arguments, int64_t rows) const;

  const FunctionInfo function_;
  const std::string why_unbatched_;  // It is told to a caller that sends a row or a slice.
  const Type row_;
  const Type slice_;
  const int whole_rank_;  // Of the first tensor.
  const bool takes_slices_;
  const bool has_names_;
};

absl::Status CheckResult(const Value& result, const std::optional<Type>& type);

}  // namespace muster::serving::internal
