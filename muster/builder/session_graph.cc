#include "muster/builder/session_graph.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "muster/builder/devices.h"
#include "muster/builder/internal/graph_writer.h"
#include "muster/builder/internal/operands.h"

namespace muster {
namespace internal {

struct GraphOutline {
  OpenBody body;
  std::set<std::string, std::less<>> taken_names;
  NodeNames names;
  // The effects of each target.
  std::vector<std::vector<OperationPtr>> chains;
  bool in_target = false;
};

}  // namespace internal

namespace {

using internal::GraphOutline;
using internal::OperationPtr;
using internal::Purity;

absl::Status TakeName(GraphOutline& outline, std::string_view name) {
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("_./-").find(c) != std::string_view::npos;
  };
  if (internal::OpenBody::Innermost() != &outline.body) {
    return InvalidArgument("the node ", Quote(name), " cannot be named inside a function's body");
  }
  if (name.empty() || !absl::ascii_isalnum(name[0]) || !std::ranges::all_of(name, is_allowed)) {
    return InvalidArgument(
        "a node's name starts with a letter or a digit, and has only those and "
        "`_./-`, unlike ",
        Quote(name));
  }
  if (!outline.taken_names.emplace(name).second) {
    return InvalidArgument("two nodes are named ", Quote(name));
  }
  return absl::OkStatus();
}

std::string ElementName(std::string_view name, const Type& tuple, size_t index) {
  const std::string_view field = tuple.names()[index];
  return field.empty() ? Concat(name, "/", index) : Concat(name, "/", field);
}

// Names the operation that gives a leaf.
Expr Named(GraphOutline& outline, std::string_view name, const Expr& leaf) {
  MUSTER_RETURN_IF_ERROR(leaf.status());
  MUSTER_RETURN_IF_ERROR(TakeName(outline, name));
  outline.names.emplace(internal::ExprState::Of(leaf).wire.source, name);
  return leaf;
}

}  // namespace

Expr GraphBuilder::Feed(std::string_view name, const Type& type) {
  MUSTER_RETURN_IF_ERROR(type.Validate());
  MUSTER_RETURN_IF_ERROR(internal::CheckLeaves("Feed", type, internal::kAnyDType));
  if (type.is_tuple()) {
    std::vector<Expr> elements;
    for (const Type& element : type.elements()) {
      elements.push_back(Feed(ElementName(name, type, elements.size()), element));
    }
    return internal::MakeTuple(std::move(elements), type.names());
  }
  return Named(outline_, name,
               internal::Emit("Placeholder", {}, {{"dtype", type.dtype()}, {"shape", type.shape()}},
                              type, Purity::kRandom));
}

Expr GraphBuilder::Feed(std::string_view name, std::string_view type) {
  MUSTER_ASSIGN_OR_RETURN(const Type parsed, Type::Parse(type));
  return Feed(name, parsed);
}

Expr GraphBuilder::Fetch(std::string_view name, const Expr& value) {
  if (!value.ok()) return value;
  const Type& type = value.type();
  if (type.is_tuple()) {
    std::vector<Expr> elements;
    for (const Expr& element : value.elements()) {
      elements.push_back(Fetch(ElementName(name, type, elements.size()), element));
    }
    return internal::MakeTuple(std::move(elements), type.names());
  }
  MUSTER_RETURN_IF_ERROR(internal::CheckTensor("Fetch", value, internal::kAnyDType));
  const internal::Wire& wire = internal::ExprState::Of(value).wire;
  MUSTER_RETURN_IF_ERROR(internal::OpenBody::CheckVisible({&wire, 1}));
  const bool can_take_name = !outline_.in_target && !outline_.names.contains(wire.source) &&
                             wire.source->result.Leaves().size() == 1;
  if (can_take_name) return Named(outline_, name, internal::FromWire(wire));
  const DeviceScope beside_source(wire.source->device);
  return Named(outline_, name,
               internal::Emit("Identity", {value}, {{"T", value.dtype()}}, type,
                              outline_.in_target ? Purity::kEffect : Purity::kPure));
}

void GraphBuilder::Target(std::string_view name, const std::function<void()>& body) {
  absl::Status& error = outline_.body.first_error;
  if (outline_.in_target)
    error.Update(InvalidArgument("the target ", Quote(name), " is in another"));
  error.Update(TakeName(outline_, name));
  if (!error.ok()) return;

  std::vector<OperationPtr>& effects = outline_.body.effects;
  std::vector<OperationPtr> outside = std::exchange(effects, {});
  outline_.in_target = true;
  body();
  outline_.in_target = false;
  // Beside the last effect, so that a target on one device involves no other.
  const DeviceScope beside_last(effects.empty() ? "" : effects.back()->device);
  if (internal::Emit("NoOp", {}, {}, Type(), Purity::kEffect).ok()) {
    outline_.names.emplace(effects.back(), name);
  }
  outline_.chains.push_back(std::exchange(effects, std::move(outside)));
}

absl::StatusOr<Graph> BuildGraph(const std::function<void(GraphBuilder&)>& body) {
  GraphOutline outline;
  GraphBuilder builder(outline);
  body(builder);
  MUSTER_RETURN_IF_ERROR(outline.body.first_error);
  for (const OperationPtr& effect : outline.body.effects) {
    if (!effect->result.Leaves().empty()) continue;
    return InvalidArgument("BuildGraph: ", effect->op,
                           " would never run; write it in a Target, and declare state as Shared");
  }
  return internal::WriteGraph(outline.names, outline.chains);
}

}  // namespace muster
