#include "muster/serving/internal/survey.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/overloaded.h"
#include "muster/engine/support/leaf_binding.h"
#include "muster/engine/support/resource_names.h"
#include "muster/kernels/standard_ops.h"
#include "muster/types/device_name.h"
#include "muster/values/support/find_attr.h"

namespace muster::serving::internal {
namespace {

bool IsOneOf(std::string_view op, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, op) != ops.end();
}

// Whether a second run may find other state, or give another result for the same key. The functions
// that a node calls are surveyed too.
bool IsUnrepeatable(const OpTraits& traits) {
  return traits.effect == OpEffect::kStateful || traits.effect == OpEffect::kReadsClock;
}

// A standard op says so if it is unbounded. A user's op is taken to be, unless it says that it is
// brief.
bool CanTakeAnyTime(const OpTraits& traits, bool is_users) {
  return traits.expands || traits.duration == OpDuration::kUnbounded ||
         (is_users && traits.duration != OpDuration::kBrief);
}

std::string_view TextOf(const Node& node, std::string_view attr) {
  const auto* const text = ::muster::internal::FindAttr<std::string>(node, attr);
  return text != nullptr ? std::string_view(*text) : "";
}

bool NamesSharedState(const Node& node, const OpTraits& traits) {
  return traits.output == OpOutput::kSharedResource &&
         !IsOneOf(TextOf(node, "shared_name"), {"", ::muster::internal::kAnonymousName}) &&
         TextOf(node, "container") != ::muster::internal::kPerCallContainer;
}

absl::Status CheckDevice(const Node& node) {
  if (node.device.empty()) return absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(const DeviceName device, DeviceName::Parse(node.device));
  if (device.type.value_or("CPU") == "CPU") return absl::OkStatus();
  return InvalidArgument("expected a CPU device, but the node ", Quote(node.name), " names ",
                         Quote(node.device));
}

class Surveyor {
 public:
  explicit Surveyor(const OpTable& ops) : ops_(ops) {}

  absl::StatusOr<Survey> Finish() && {
    MUSTER_RETURN_IF_ERROR(status_);
    return std::move(survey_);
  }

  void Visit(const Computation& part) {
    if (!seen_.insert(part.digest()).second) return;
    if (part.type() && part.type()->Contains(Type::Kind::kFederated)) survey_.federated = true;
    if (part.As<Computation::Leaf>() != nullptr) return VisitLeaf(part);
    std::visit(::muster::internal::Overloaded{
                   [&](const Computation::Intrinsic& intrinsic) {
                     survey_.federated |= intrinsic.uri.starts_with("federated_");
                     survey_.bounded = false;
                   },
                   [&](const Computation::Lambda& lambda) { Visit(lambda.result); },
                   [&](const Computation::Block& block) {
                     for (const auto& local : block.locals) Visit(local.value);
                     Visit(block.result);
                   },
                   [&](const Computation::Call& call) {
                     Visit(call.function);
                     if (call.argument) Visit(*call.argument);
                   },
                   [&](const Computation::Tuple& tuple) {
                     for (const Computation& element : tuple.elements) Visit(element);
                   },
                   [&](const Computation::Selection& selection) { Visit(selection.source); },
                   [](const auto& /*childless*/) {}},
               part.form());
  }

 private:
  void VisitLeaf(const Computation& part) {
    const Computation::Leaf& leaf = *part.As<Computation::Leaf>();
    bool names_state = false;
    bool changes_state = false;
    const auto visit = [&](const Node& node) {
      status_.Update(CheckDevice(node));
      const Op* const op = ops_.Find(node.op);
      if (op == nullptr) return;  // It calls a function of the library, or will be refused.
      const bool is_users = op->replaces || StandardOps()->Find(node.op) == nullptr;
      names_state |= NamesSharedState(node, op->traits);
      changes_state |= IsUnrepeatable(op->traits);
      // The state of a user's op may lie outside the run, and so outlive it.
      if (is_users && IsUnrepeatable(op->traits)) survey_.repeatable = false;
      if (CanTakeAnyTime(op->traits, is_users)) survey_.bounded = false;
    };
    std::ranges::for_each(leaf.graph.nodes(), visit);
    for (const GraphFunction& function : leaf.graph.functions()) {
      std::ranges::for_each(function.nodes, visit);
    }
    survey_.leaves.push_back(part);

    // TFF names a graph's own variables too, and has an initializer set them on every call.
    if (!names_state || !IsOneOf(leaf.initializer, {"", ::muster::internal::kEffectsNode})) return;
    survey_.sharing.insert(part.digest());
    if (changes_state) survey_.repeatable = false;
  }

  const OpTable& ops_;
  absl::flat_hash_set<Digest> seen_;
  Survey survey_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Survey> SurveyComputation(const Computation& computation, const OpTable& ops) {
  Surveyor surveyor(ops);
  surveyor.Visit(computation);
  MUSTER_ASSIGN_OR_RETURN(Survey survey, std::move(surveyor).Finish());
  // What a caller sends may itself be a program.
  const std::optional<Type>& type = computation.type();
  if (const Type* const parameter = type && type->is_function() ? type->parameter() : nullptr) {
    survey.bounded &= std::ranges::all_of(parameter->Leaves(), &Type::is_tensor);
  }
  return survey;
}

}  // namespace muster::serving::internal
