#include "muster/executors/internal/missing_layers.h"

#include "absl/strings/cord.h"
#include "muster/base/status.h"

namespace muster::internal {
namespace {

constexpr absl::string_view kMark = "type.googleapis.com/muster.v1.LacksFederatingExecutor";

}  // namespace

absl::Status LacksFederatingExecutor(std::string_view uri) {
  absl::Status status =
      InvalidArgument("the stack lacks a federating or composing executor: ", Quote(uri),
                      " has reached the eager executor, which knows no placements");
  status.SetPayload(kMark, absl::Cord());
  return status;
}

bool IsLackOfFederatingExecutor(const absl::Status& status) {
  return status.GetPayload(kMark).has_value();
}

absl::Status LacksLambdaExecutor(std::string_view above) {
  return InvalidArgument(
      "the stack lacks a lambda executor above its ", above,
      " executor, so it cannot call a function that is not a graph or an intrinsic");
}

}  // namespace muster::internal
