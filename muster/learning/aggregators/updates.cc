#include "muster/learning/aggregators/updates.h"

#include <vector>

#include "muster/base/status.h"
#include "muster/builder/array.h"
#include "muster/builder/control.h"
#include "muster/builder/math.h"

namespace muster::internal {

int64_t ElementsIn(const Type& type) {
  int64_t elements = 0;
  for (const Type& leaf : type.Leaves())
    elements += leaf.shape().sizes().ElementCount().value_or(0);
  return elements;
}

Expr EuclideanNorm(const Expr& update) {
  Expr squares = Constant(0, DType::kFloat64);
  for (const Expr& tensor : update.elements()) {
    squares = squares + Sum(Square(Cast(tensor, DType::kFloat64)));
  }
  return Sqrt(squares);
}

Expr AsVector(const Expr& update) {
  std::vector<Expr> parts;
  for (const Expr& tensor : update.elements()) {
    parts.push_back(Reshape(tensor, {ElementsIn(tensor.type())}));
  }
  return Concatenate(parts);
}

Expr FromVector(const Expr& vector, const Type& update) {
  std::vector<Field> fields;
  int64_t first = 0;
  for (const Type& tensor : update.elements()) {
    const int64_t size = ElementsIn(tensor);
    fields.emplace_back(std::string(update.names()[fields.size()]),
                        Reshape(Slice(vector, {first}, {size}), tensor.shape().sizes()));
    first += size;
  }
  return Tuple(fields);
}

Expr Greatest(const Expr& x, const Expr& count) {
  MUSTER_RETURN_IF_ERROR(x.status());
  Shape shape = x.shape().sizes();
  shape.back() = PartialShape::kUnknown;
  return RawOp("TopKV2", {x, count}, {{"T", x.dtype()}, {"sorted", true}},
               Type::Tuple({Type::Tensor(x.dtype(), shape), Type::Tensor(DType::kInt32, shape)},
                           {"values", "indices"}));
}

Expr AdaptedBound(const Expr& bound, const Expr& share_within, double quantile, double rate) {
  // From 0 or infinity, no factor could bring it back.
  return Clip(bound * Exp(rate * (quantile - share_within)), 1e-30, 1e30);
}

absl::Status CheckSeesAll(std::string_view aggregator, const AlgorithmTraits& algorithm) {
  if (!algorithm.sends_more) return absl::OkStatus();
  return InvalidArgument(aggregator, " cannot be used with ", Quote(algorithm.name),
                         ", whose clients send more than an update; nothing would bound the rest");
}

}  // namespace muster::internal
