#pragma once

#include <utility>

#include "muster/engine/kernel.h"

namespace muster::internal {

// An input, and an output of its dtype and shape, which is the input itself if that is `allowed`
// and nothing else can see it. So a kernel must read each element before it writes the same one.
class Overwritten {
 public:
  explicit Overwritten(Tensor input, bool allowed = true) : input_(std::move(input)) {
    if (!allowed || !input_.unique()) fresh_ = Tensor::Like(input_);
  }

  const Tensor& input() const { return input_; }
  Tensor& output() { return fresh_.valid() ? fresh_ : input_; }

  absl::Status MoveTo(KernelContext& context, int index = 0) {
    context.SetOutput(index, std::move(output()));
    return absl::OkStatus();
  }

 private:
  Tensor input_;
  Tensor fresh_;
};

}  // namespace muster::internal
