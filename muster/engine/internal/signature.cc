#include "muster/engine/internal/signature.h"

#include <algorithm>
#include <span>

#include "muster/engine/internal/limits.h"
#include "muster/engine/support/graph_loader.h"

namespace muster::internal {
namespace {

bool TakesTheRest(const Op::Argument& argument) {
  return argument.list && argument.length_attr.empty();
}

// Lists of any length count as empty.
absl::StatusOr<int> CountTensors(std::span<const Op::Argument> arguments, const Attrs& attrs) {
  int64_t total = 0;
  for (const Op::Argument& argument : arguments) {
    int64_t length = argument.list ? 0 : 1;
    if (const auto attr = attrs.find(argument.length_attr); argument.list && attr != attrs.end()) {
      const auto* const number = attr->second.As<int64_t>();
      const auto* const list = attr->second.As<std::vector<Attr>>();
      length = number != nullptr ? *number : list != nullptr ? std::ssize(*list) : -1;
    }
    if (length < 0 || length > kMaxNodeArity - total) {
      return InvalidArgument("the attribute ", Quote(argument.length_attr),
                             " must be a length from 0 to ", kMaxNodeArity);
    }
    total += length;
  }
  return static_cast<int>(total);
}

}  // namespace

absl::Status CheckInputCount(const Op& op, const Attrs& attrs, int count) {
  MUSTER_ASSIGN_OR_RETURN(const int fixed, CountTensors(op.inputs, attrs));
  const bool open_ended = std::ranges::any_of(op.inputs, TakesTheRest);
  if (count == fixed || (open_ended && count > fixed)) return absl::OkStatus();
  return InvalidArgument("expected ", open_ended ? "at least " : "", fixed, " inputs, but got ",
                         count);
}

absl::StatusOr<int> CountOutputs(const Op& op, const Attrs& attrs) {
  return CountTensors(op.outputs, attrs);
}

absl::StatusOr<int> FindOutput(const Op& op, const Attrs& attrs, std::string_view name) {
  if (op.outputs.size() == 1 || name.empty()) return 0;
  const auto found = std::ranges::find(op.outputs, name, &Op::Argument::name);
  if (found == op.outputs.end()) return InvalidArgument("there is no output ", Quote(name));
  return CountTensors({op.outputs.begin(), found}, attrs);
}

}  // namespace muster::internal
