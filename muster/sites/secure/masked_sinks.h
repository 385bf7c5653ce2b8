// Which of a pass's results leave a site only under a mask.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "muster/executors/support/passes/pass.h"
#include "muster/privacy/support/masking/encoding.h"

namespace muster::internal {

// TFF's secure sums are always masked. If the pass is `secure`, so is every other aggregate. A sink
// that collects members never is: whether those may leave at all is for the site's policy.
class MaskedSinks {
 public:
  // Fails with INVALID_ARGUMENT and the reason if an aggregate must be masked, but is no sum.
  static absl::StatusOr<MaskedSinks> Of(const Pass& pass, bool secure);

  bool any() const;
  bool masks(size_t sink) const { return sums_[sink].has_value(); }
  std::vector<bool> flags() const;  // That, for each sink.

  // For the summed tensors of all masked sinks, in order.
  absl::StatusOr<SumEncoding> Encoding() const { return SumEncoding::For(summands_); }

  // Takes those tensors from a site's value of each sink. It leaves the empty tuple in place of
  // each masked sink's value.
  absl::StatusOr<std::vector<Tensor>> TakeTerms(std::vector<Value>& values) const;

  // Sets the result of each masked sink, from the sums of those tensors.
  void SetResults(std::vector<absl::StatusOr<Tensor>> sums, std::vector<SinkResult>& results) const;

 private:
  struct Sum {
    Value zero;
    std::vector<bool> summed;  // For each tensor of the state. The others stay as in the zero.
  };

  absl::Status Add(const Sink& sink);

  std::vector<std::optional<Sum>> sums_;  // By sink.
  std::vector<Summand> summands_;
};

}  // namespace muster::internal
