// Holding signatures to the rules of batching, and values to signatures. Every failure is
// INVALID_ARGUMENT.
#pragma once

#include <cstdint>
#include <string>

#include "muster/serving/binding.h"
#include "muster/serving/signature.h"

namespace muster::serving::internal {

// Checks the signature and the options. Gives the batch size that they allow, or 0 for none.
absl::StatusOr<int64_t> ChooseBatchSize(const Signature& signature, const BindOptions& options);

// Fits the arguments of calls to one function's parameters.
class ArgumentChecker {
 public:
  // `why_unbatched` is as BatchPolicy::why_not. It is told to a caller that sends a row.
  ArgumentChecker(const FunctionInfo& function, std::string why_unbatched);

  // Gives the tuple of arguments the parameters' names, and says whether it is a row of a batch.
  absl::StatusOr<bool> Fit(Value& arguments) const;

 private:
  const FunctionInfo function_;
  const std::string why_unbatched_;
  const Type row_;
  const bool has_names_;
};

absl::Status CheckResult(const Value& result, const std::optional<Type>& type);

}  // namespace muster::serving::internal
