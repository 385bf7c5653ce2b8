// Aggregators that make updates smaller on a network. Each gives the server the tensors that it
// would decode, and reports the bytes that the encoding would take.
#include <cmath>

#include "muster/base/status.h"
#include "muster/builder/array.h"
#include "muster/builder/control.h"
#include "muster/builder/math.h"
#include "muster/learning/aggregators.h"
#include "muster/learning/aggregators/stage.h"
#include "muster/learning/aggregators/updates.h"

namespace muster {
namespace {

// QSGD with the maximum norm (Alistarh et al., 2017). Zero is a level, so sparse updates stay
// sparse.
class Quantized final : public internal::UpdateStage {
 public:
  explicit Quantized(int64_t bits) : bits_(bits) {}

 private:
  std::string Name() const override { return Concat("quantized:", bits_); }

  Changed Change(const Expr& update, const Expr& /*server*/, const Expr& /*state*/) const override {
    const double top_level = std::exp2(static_cast<double>(bits_ - 1)) - 1;
    return {MapLeaves(update, [&](const Expr& tensor) {
      if (internal::ElementsIn(tensor.type()) == 0) return tensor;
      const Expr greatest = Max(Abs(tensor));
      const Expr exact = DivideOrZero(tensor, greatest) * top_level;
      const Expr below = Floor(exact);
      const Expr level = below + Cast(RandomUniform(tensor.type()) < exact - below, tensor.dtype());
      return level * (greatest / top_level);
    })};
  }

  void Encode(const Type& /*update*/, Encoding& encoding) const override { encoding.bits = bits_; }

  int64_t bits_;
};

// Top-k with error feedback (Stich et al., 2018). A client's state is what it has not sent yet.
class TopK final : public internal::UpdateStage {
 public:
  explicit TopK(double share) : share_(share) {}

 private:
  std::string Name() const override { return Concat("top-k:", share_); }

  Expr OwnClientState(const Type& update) const override { return Zeros(update); }

  Changed Change(const Expr& update, const Expr& /*server*/, const Expr& unsent) const override {
    const int64_t elements = internal::ElementsIn(update.type());
    if (elements == 0) return {.update = update, .state = unsent};
    const Expr owed = update + unsent;
    const Expr vector = internal::AsVector(owed);
    const Expr positions =
        internal::Greatest(Abs(vector), static_cast<int32_t>(KeptOf(update.type())))["indices"];
    const Expr sparse =
        RawOp("ScatterNd", {ExpandDims(positions, 1), Gather(vector, positions), ShapeOf(vector)},
              {{"T", vector.dtype()}, {"Tindices", DType::kInt32}}, vector.type());
    const Expr sent = internal::FromVector(sparse, update.type());
    return {.update = sent, .state = owed - sent};
  }

  void Encode(const Type& update, Encoding& encoding) const override {
    encoding.kept = KeptOf(update);
  }

  int64_t KeptOf(const Type& update) const {
    // The factor keeps a product such as 0.07 * 100 from ending just above 7.
    const double wanted = share_ * static_cast<double>(internal::ElementsIn(update)) * (1 - 1e-12);
    return static_cast<int64_t>(std::ceil(wanted));
  }

  double share_;
};

}  // namespace

absl::StatusOr<SharedAggregator> MakeQuantized(int64_t bits, SharedAggregator inner) {
  if (bits < 2 || bits > 16) return InvalidArgument("the bits must be from 2 to 16, not ", bits);
  return internal::UpdateStage::Around(std::make_shared<Quantized>(bits), std::move(inner));
}

absl::StatusOr<SharedAggregator> MakeTopK(double share, SharedAggregator inner) {
  if (!(share > 0 && share <= 1)) {
    return InvalidArgument("the share of elements to send must be above 0 and at most 1, not ",
                           share);
  }
  return internal::UpdateStage::Around(std::make_shared<TopK>(share), std::move(inner));
}

}  // namespace muster
