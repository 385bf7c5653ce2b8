#include "muster/engine/internal/leaf_plan.h"

#include <utility>

#include "absl/container/inlined_vector.h"
#include "muster/engine/internal/compiler.h"
#include "muster/engine/internal/dead_stores.h"
#include "muster/engine/internal/import.h"
#include "muster/engine/internal/initializer_order.h"
#include "muster/engine/internal/unknown_ops.h"
#include "muster/engine/support/accelerator.h"
#include "muster/engine/support/dataset.h"
#include "muster/engine/support/leaf_binding.h"
#include "muster/engine/support/offload.h"
#include "muster/values/support/components.h"
#include "muster/values/support/own_count.h"

namespace muster::internal {
namespace {

using Tensors = absl::InlinedVector<Tensor, 8>;

void ListTensors(const Binding& binding, std::vector<std::string>& tensors) {
  if (binding.kind != Binding::Kind::kTuple) tensors.push_back(binding.tensor);
  for (const Binding& element : binding.elements) ListTensors(element, tensors);
}

// Adds a node that parses each serialized sequence, and binds that instead.
void ParseSerializedSequences(Binding& result, std::vector<Node>& added) {
  for (Binding& element : result.elements) ParseSerializedSequences(element, added);
  if (result.kind != Binding::Kind::kSerializedSequence) return;
  added.push_back({.name = Concat("muster/sequence_", added.size()),
                   .op = "DatasetFromGraph",
                   .inputs = {result.tensor}});
  result = {.kind = Binding::Kind::kSequence, .tensor = added.back().name};
}

// The binding decides the structure. A type gives names and checks, and is ignored where it
// differs.
const Type* ElementTypes(const Type* tuple, size_t count) {
  if (tuple == nullptr || !tuple->is_tuple()) return nullptr;
  const std::span<const Type> elements = tuple->elements();
  return elements.size() == count ? elements.data() : nullptr;
}

absl::Status Mismatch(const Value& value, const Type* type, std::string_view expected) {
  if (type != nullptr) MUSTER_RETURN_IF_ERROR(value.CheckType(*type));
  return InvalidArgument("expected ", expected, ", but got ", Quote(value.ToString()));
}

// A sequence's names decide the order of its components, so gaining names may have to reorder them.
absl::Status CheckSequence(const Value& value, const Type& type) {
  const std::optional<Type>& given = value.sequence().element_type();
  if (!given || !type.is_sequence() || *given == type.element()) return absl::OkStatus();
  const auto dtypes = [](const Type& element) {
    std::vector<DType> out;
    for (const Type& leaf : element.Leaves()) out.push_back(leaf.dtype());
    return out;
  };
  if (dtypes(*given) == dtypes(type.element()) &&
      ComponentOrder(*given) == ComponentOrder(type.element())) {
    return absl::OkStatus();
  }
  return InvalidArgument("expected a value of type ", type, ", but got ", *given, "*");
}

absl::Status CheckTensor(const Value& value, const Type& type) {
  const DeviceTensor* const elsewhere = AsDeviceTensor(value.tensor());
  if (elsewhere == nullptr) return value.CheckType(type);
  const Type given = Type::Tensor(elsewhere->spec.dtype, elsewhere->spec.shape);
  if (type.IsAssignableFrom(given)) return absl::OkStatus();
  return InvalidArgument("expected a value of type ", type, ", but got ", given);
}

absl::Status Feed(const Value& value, const Binding& binding, const Type* type, RunContext& run,
                  Tensors& feeds) {
  if (binding.kind == Binding::Kind::kTensor) {
    if (!value.is_tensor()) return Mismatch(value, type, "a tensor");
    if (type != nullptr) MUSTER_RETURN_IF_ERROR(CheckTensor(value, *type));
    feeds.push_back(value.tensor());
  } else if (binding.kind == Binding::Kind::kSequence) {
    if (!value.is_sequence()) return Mismatch(value, type, "a sequence");
    if (type != nullptr) MUSTER_RETURN_IF_ERROR(CheckSequence(value, *type));
    MUSTER_ASSIGN_OR_RETURN(feeds.emplace_back(), SequenceToDataset(value.sequence(), run));
  } else if (binding.kind == Binding::Kind::kTuple) {
    const size_t count = binding.elements.size();
    const std::span<const Value> elements =
        value.is_tuple() ? value.elements() : std::span<const Value>();
    if (!value.is_tuple() || elements.size() != count) {
      return Mismatch(value, type, Concat("a tuple of ", count));
    }
    const Type* const types = ElementTypes(type, count);
    for (size_t i = 0; i < count; ++i) {
      MUSTER_RETURN_IF_ERROR(Feed(elements[i], binding.elements[i],
                                  types != nullptr ? types + i : nullptr, run, feeds));
    }
  } else {
    return InvalidArgument("a serialized sequence can be a graph's result, but not its parameter");
  }
  return absl::OkStatus();
}

absl::StatusOr<Value> Fetch(const Binding& binding, const Type* type, Tensor*& next) {
  if (binding.kind == Binding::Kind::kTensor) {
    if (ElementSize(next->dtype()) == 0 && AsDeviceTensor(*next) == nullptr) {
      return InvalidArgument("a ", next->dtype(), " tensor cannot leave its graph");
    }
    return Value(std::move(*next++));
  }
  if (binding.kind == Binding::Kind::kSequence) {
    const bool typed = type != nullptr && type->is_sequence();
    MUSTER_ASSIGN_OR_RETURN(
        Sequence sequence,
        DatasetToSequence(*next++, typed ? std::optional(type->element()) : std::nullopt));
    return Value(std::move(sequence));
  }
  const size_t count = binding.elements.size();
  std::vector<Value> elements;
  elements.reserve(count);
  const Type* const types = ElementTypes(type, count);
  for (size_t i = 0; i < count; ++i) {
    const Binding& element = binding.elements[i];
    if (element.kind == Binding::Kind::kTensor && ElementSize(next->dtype()) > 0) {
      // Most elements are tensors. Building them in place saves moves, which show in small calls.
      elements.emplace_back(std::move(*next++));
      continue;
    }
    absl::StatusOr<Value> fetched = Fetch(element, types != nullptr ? types + i : nullptr, next);
    if (!fetched.ok()) return fetched.status();
    elements.push_back(*std::move(fetched));
  }
  return Value::Tuple(std::move(elements), types != nullptr ? type->names() : Names());
}

// A copy with reference counts of its own, so that threads do not contend for those of one type.
Type WithOwnNames(const Type& type) {
  if (!type.is_tuple()) return type;
  std::vector<Type> elements;
  for (const Type& element : type.elements()) elements.push_back(WithOwnNames(element));
  return Type::Tuple(std::move(elements), WithOwnCount(type.names(), type.elements().size()));
}

}  // namespace

std::vector<std::string> BoundTensors(const Binding& binding) {
  std::vector<std::string> tensors;
  ListTensors(binding, tensors);
  return tensors;
}

absl::StatusOr<std::shared_ptr<const LeafPlan>> LeafPlan::Compile(Engine& engine,
                                                                  const Computation& leaf) {
  const auto* const form = leaf.As<Computation::Leaf>();
  if (form == nullptr) return InvalidArgument("expected a graph, got ", Quote(leaf.ToString()));
  auto plan = std::make_shared<LeafPlan>();
  plan->parameter_ = form->parameter;
  plan->result_ = form->result;
  if (leaf.type() && leaf.type()->is_function()) plan->type_ = leaf.type();

  Graph graph = form->graph;
  std::vector<Node> added;
  ParseSerializedSequences(plan->result_, added);
  if (!added.empty()) {
    added.insert(added.begin(), graph.nodes().begin(), graph.nodes().end());
    graph = Graph(std::move(added), graph.functions(), graph.producer());
  }

  GraphCut cut{.fetches = BoundTensors(plan->result_)};
  if (plan->parameter_) cut.feeds = BoundTensors(*plan->parameter_);
  Compiler compiler(engine, graph);
  if (!cut.fetches.empty() && !form->initializer.empty()) {
    MUSTER_RETURN_IF_ERROR(plan->CompileWithInitializer(compiler, cut, form->initializer));
  } else if (!cut.fetches.empty()) {
    MUSTER_ASSIGN_OR_RETURN(plan->main_, compiler.CompileCut(cut));
  } else if (form->initializer == kEffectsNode) {
    MUSTER_ASSIGN_OR_RETURN(plan->main_, compiler.CompileCut({cut.feeds, {}, {form->initializer}}));
  }
  if (plan->type_ && plan->main_ && plan->main_->Ops().empty() &&
      (!plan->initializer_ || plan->initializer_->Ops().empty())) {
    plan->selection_ = LeafSelection::Find(*form, *plan->type_);
  }
  plan->memory_size_ = graph.MemorySize() + compiler.plan_bytes();
  return plan;
}

absl::Status LeafPlan::CompileWithInitializer(Compiler& compiler, const GraphCut& cut,
                                              const std::string& target) {
  const Graph& graph = compiler.graph();
  const OpTable& ops = compiler.ops();
  // Looked at together, so that one error names the unknown ops of both.
  MUSTER_RETURN_IF_ERROR(RefuseUnknownOps(graph, {cut.feeds, cut.fetches, {target}}, ops));
  MUSTER_ASSIGN_OR_RETURN(FlowGraph initializer, ImportCut(graph, {cut.feeds, {}, {target}}, ops));
  MUSTER_RETURN_IF_ERROR(OrderInitializers(initializer, ops));
  MUSTER_ASSIGN_OR_RETURN(initializer_, compiler.LowerAndFinish(initializer));
  MUSTER_ASSIGN_OR_RETURN(FlowGraph main, ImportCut(graph, cut, ops));
  MUSTER_RETURN_IF_ERROR(main.Tidy());
  private_initializer_ = initializer_;
  if (RemoveDeadStores(initializer, main, graph, ops)) {
    MUSTER_ASSIGN_OR_RETURN(private_initializer_, compiler.LowerAndFinish(std::move(initializer)));
  }
  MUSTER_ASSIGN_OR_RETURN(main_, compiler.LowerAndFinish(std::move(main)));
  return absl::OkStatus();
}

std::shared_ptr<const LeafPlan> LeafPlan::CopyForThread() const {
  auto copy = std::make_shared<LeafPlan>(*this);
  if (!type_) return copy;
  const Type* const parameter = type_->parameter();
  copy->type_ = Type::Function(parameter != nullptr ? std::optional(*parameter) : std::nullopt,
                               WithOwnNames(type_->result()));
  return copy;
}

absl::StatusOr<Value> LeafPlan::Call(RunContext& run, std::optional<Value> argument) const {
  if (argument.has_value() != parameter_.has_value()) {
    return InvalidArgument(argument ? "the function takes no argument, but got one"
                                    : "the function takes an argument, but got none");
  }
  if (const Value* const part = selection_ ? selection_->Select(*argument) : nullptr) return *part;
  Tensors feeds;
  if (argument) {
    MUSTER_RETURN_IF_ERROR(
        Feed(*argument, *parameter_, type_ ? type_->parameter() : nullptr, run, feeds));
    argument.reset();  // So that the feeds may be unique().
  }
  const OffloadScope offload(run);
  if (initializer_) {
    Tensors copies = feeds;
    const Plan& initializer = run.site.shared != nullptr ? *initializer_ : *private_initializer_;
    MUSTER_RETURN_IF_ERROR(initializer.Run(run, copies, {}));
  }
  Tensors fetched(main_ ? main_->num_results() : 0);
  if (main_) MUSTER_RETURN_IF_ERROR(main_->Run(run, feeds, fetched));
  MUSTER_RETURN_IF_ERROR(offload.Finish(fetched));
  Tensor* next = fetched.data();
  return Fetch(result_, type_ ? &type_->result() : nullptr, next);
}

}  // namespace muster::internal
