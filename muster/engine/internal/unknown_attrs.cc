#include "muster/engine/internal/unknown_attrs.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "absl/strings/str_split.h"
#include "muster/base/status.h"

namespace muster::internal {
namespace {

struct StandardOp {
  std::string_view name;
  std::string_view attrs;  // With spaces between them.
};

// The attributes that each standard op has in TensorFlow 2.14, sorted by op.
constexpr auto kStandardOps = std::to_array<StandardOp>({
#include "muster/engine/internal/standard_attrs.inc"
});
static_assert(std::ranges::is_sorted(kStandardOps, {}, &StandardOp::name));

// These change no result. The first two repeat what the inputs show. The others came between
// TensorFlow 2.15 and 2.20, and are hints for its compiler, its gradients or its threads.
constexpr std::array<std::string_view, 10> kHarmless = {
    "T",      "N",      "debug_name", "force_synchronous", "grad_a",
    "grad_b", "grad_x", "grad_y",     "sparse_gradient",   "use_unbounded_threadpool"};

bool IsKnown(const StandardOp& op, std::string_view attr) {
  // TensorFlow's own passes leave their notes under names that start with an underscore.
  if (attr.starts_with('_') || std::ranges::count(kHarmless, attr) > 0) return true;
  if (attr == "bad_indices_policy") {
    return op.name.ends_with("GatherNd") || op.name.starts_with("TensorScatter") ||
           op.name.find("ScatterNd") != std::string_view::npos;
  }
  for (const absl::string_view known : absl::StrSplit(ToAbsl(op.attrs), ' ')) {
    if (FromAbsl(known) == attr) return true;
  }
  return false;
}

}  // namespace

absl::Status RefuseUnknownAttrs(const Node& node) {
  const auto* const op = std::ranges::lower_bound(kStandardOps, node.op, {}, &StandardOp::name);
  if (op == kStandardOps.end() || op->name != node.op) return absl::OkStatus();
  for (const auto& [name, value] : node.attrs) {
    if (IsKnown(*op, name)) continue;
    return Unimplemented("the attribute ", Quote(name),
                         " is unknown, and could change the result; Muster has the ops of "
                         "TensorFlow 2.14");
  }
  return absl::OkStatus();
}

}  // namespace muster::internal
