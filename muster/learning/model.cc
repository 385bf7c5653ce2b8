#include "muster/learning/model.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "muster/base/status.h"
#include "muster/builder/build.h"
#include "muster/builder/math.h"
#include "muster/builder/support/inlining.h"
#include "muster/learning/internal/definitions.h"
#include "muster/learning/round/trees.h"

namespace muster {
namespace {

using internal::Flatten;
using internal::LeafNames;
using internal::TypeOf;
using internal::Unflatten;

// A metric shares its round's summary with these.
constexpr std::array<std::string_view, 13> kOtherFigures = {
    "round",      "seconds",  "weights_hash", "loss",      "test_loss",   "dropped", "absent",
    "bytes_down", "bytes_up", "clock",        "staleness", "rate_factor", "epsilon"};

Value AsTuple(const ModelTensors& tensors) {
  return Value::Tuple({tensors.weights, tensors.buffers, tensors.frozen});
}

bool IsRealScalar(const Type& type) {
  return type.is_tensor() && type.shape() == PartialShape() && IsPlain(type.dtype()) &&
         !IsComplex(type.dtype());
}

absl::Status CheckTensors(std::string_view kind, const Value& tensors, bool (*accepts)(DType),
                          std::set<std::string>& seen) {
  MUSTER_ASSIGN_OR_RETURN(const Type type, tensors.GetType());
  const std::vector<Type> leaves = type.Leaves();
  const std::vector<std::string> names = LeafNames(type);
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (!leaves[i].is_tensor() || !accepts(leaves[i].dtype())) {
      return InvalidArgument("the model's ", kind, " ", Quote(names[i]), " cannot be ", leaves[i]);
    }
    if (!seen.insert(names[i]).second) {
      return InvalidArgument("the model has two tensors named ", Quote(names[i]));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckBatch(const Type& batch) {
  const std::vector<Type> columns = batch.Leaves();
  const auto has_rows = [](const Type& column) {
    return column.is_tensor() && !column.shape().sizes().empty() &&
           column.shape().sizes()[0] == PartialShape::kUnknown;
  };
  if (!columns.empty() && std::ranges::all_of(columns, has_rows)) return batch.Validate();
  return InvalidArgument("a batch must be tensors whose first size is unknown, not ", batch);
}

// The function must take the tensors and a batch, which is its own if none is given. Gives the
// elements of its result.
absl::StatusOr<std::span<const Type>> CheckFunction(std::string_view name,
                                                    const Computation& function,
                                                    const Type& tensors, const Type* batch) {
  if (!internal::CanInline(function)) {
    return InvalidArgument("the model's ", name,
                           " must be one graph that Build has made, without variables");
  }
  const Type& type = *function.type();
  if (!type.parameter() || !type.parameter()->is_tuple() ||
      type.parameter()->elements().size() != 4) {
    return InvalidArgument("the model's ", name,
                           " must take weights, buffers, frozen tensors and a batch");
  }
  if (batch == nullptr) batch = &type.parameter()->elements()[3];
  MUSTER_RETURN_IF_ERROR(CheckBatch(*batch));
  const std::span<const Type> parts = tensors.elements();
  const Type argument = Type::Tuple({parts[0], parts[1], parts[2], *batch});
  if (!type.parameter()->IsAssignableFrom(argument)) {
    return InvalidArgument("the model's ", name, " takes ", Quote(type.parameter()->ToString()),
                           ", but its weights, buffers, frozen tensors and batch are ",
                           Quote(argument.ToString()));
  }
  if (!type.result().is_tuple() || type.result().elements().empty()) {
    return InvalidArgument("the model's ", name,
                           " must give a tuple that starts with the loss, not ",
                           Quote(type.result().ToString()));
  }
  const Type& loss = type.result().elements()[0];
  if (!IsRealScalar(loss) || !IsFloating(loss.dtype())) {
    return InvalidArgument("the loss must be a floating-point scalar, not ", loss);
  }
  return type.result().elements();
}

absl::Status CheckAlike(std::string_view role, const Type& given, const Type& expected) {
  const auto alike = [](const Type& a, const Type& b) {
    return a.is_tensor() && a.dtype() == b.dtype() && a.shape().Merge(b.shape());
  };
  if (std::ranges::equal(given.Leaves(), expected.Leaves(), alike)) return absl::OkStatus();
  return InvalidArgument("the model's ", role, " must be ", Quote(expected.ToString()), ", not ",
                         Quote(given.ToString()));
}

absl::Status CheckStep(const Computation& step, const Type& tensors, const Type& batch) {
  MUSTER_ASSIGN_OR_RETURN(const auto results, CheckFunction("step", step, tensors, &batch));
  if (results.size() != 3 && results.size() != 4) {
    return InvalidArgument(
        "the model's step must give the loss, the gradient and the next buffers");
  }
  const Type& weights = tensors.elements()[0];
  MUSTER_RETURN_IF_ERROR(CheckAlike("gradient", results[1], weights));
  MUSTER_RETURN_IF_ERROR(CheckAlike("next buffers", results[2], tensors.elements()[1]));
  if (results.size() == 3) return absl::OkStatus();
  return CheckAlike("fourth result", results[3],
                    Type::Tuple(std::vector(weights.Leaves().size(), Type::Tensor(DType::kBool))));
}

absl::Status CheckEvaluation(const Computation& evaluate, const Type& tensors) {
  MUSTER_ASSIGN_OR_RETURN(const auto results,
                          CheckFunction("evaluation", evaluate, tensors, nullptr));
  if (results.size() != 2 || !results[1].is_tuple()) {
    return InvalidArgument("the model's evaluation must give the loss and a tuple of metrics");
  }
  const Type& metrics = results[1];
  for (size_t i = 0; i < metrics.elements().size(); ++i) {
    const std::string_view name = metrics.names()[i];
    if (name.empty() || std::ranges::count(kOtherFigures, name) > 0) {
      return InvalidArgument("a metric cannot have the name ", Quote(name));
    }
    if (!IsRealScalar(metrics.elements()[i])) {
      return InvalidArgument("the metric ", Quote(name), " must be a real scalar, not ",
                             metrics.elements()[i]);
    }
  }
  return absl::OkStatus();
}

bool IsStateDict(const Type& type) {
  if (!type.is_tuple()) return false;
  for (size_t i = 0; i < type.elements().size(); ++i) {
    if (!type.elements()[i].is_tensor() || type.names()[i].empty()) return false;
  }
  return true;
}

absl::Status CheckStateDicts(const Model& model, const Type& tensors) {
  const auto is_function = [](const Computation& function) {
    return function.type() && function.type()->is_function() && function.type()->parameter();
  };
  if (const auto& to = model.to_state_dict;
      to && !(is_function(*to) && to->type()->parameter()->IsAssignableFrom(tensors) &&
              IsStateDict(to->type()->result()))) {
    return InvalidArgument("to_state_dict must map the model's tensors to named tensors");
  }
  const auto& from = model.from_state_dict;
  if (!from) return absl::OkStatus();
  if (!is_function(*from) || !IsStateDict(*from->type()->parameter())) {
    return InvalidArgument("from_state_dict must take named tensors");
  }
  return CheckAlike("from_state_dict", from->type()->result(), tensors);
}

Value OwnStateDict(const ModelTensors& tensors) {
  std::vector<Value> entries;
  std::vector<std::string> names;
  for (const Value& part : {tensors.weights, tensors.buffers, tensors.frozen}) {
    for (Tensor& tensor : Flatten(part)) entries.emplace_back(std::move(tensor));
    for (std::string& name : TensorNames(part)) names.push_back(std::move(name));
  }
  return Value::Tuple(std::move(entries), std::move(names));
}

absl::StatusOr<Value> Converted(std::string_view name, const Value& entry, const Type& wanted,
                                const Context& context) {
  if (entry.CheckType(wanted).ok()) return entry;
  const Type given = TypeOf(entry);
  if (!entry.is_tensor() || !given.shape().Merge(wanted.shape()) || !IsFloating(given.dtype()) ||
      !IsFloating(wanted.dtype())) {
    return InvalidArgument("the model's ", Quote(name), " is ", wanted, ", but the given one is ",
                           given);
  }
  MUSTER_ASSIGN_OR_RETURN(const Computation convert,
                          Build(given, [&](const Expr& x) { return Cast(x, wanted.dtype()); }));
  return context.Invoke(convert, entry);
}

}  // namespace

absl::Status Model::Check() const {
  std::set<std::string> names;
  const auto is_real = [](DType dtype) { return IsPlain(dtype) && !IsComplex(dtype); };
  MUSTER_RETURN_IF_ERROR(CheckTensors("weight", tensors.weights, IsFloating, names));
  MUSTER_RETURN_IF_ERROR(CheckTensors("buffer", tensors.buffers, is_real, names));
  MUSTER_RETURN_IF_ERROR(
      CheckTensors("frozen tensor", tensors.frozen, [](DType) { return true; }, names));
  const Type all = TypeOf(AsTuple(tensors));
  MUSTER_RETURN_IF_ERROR(CheckStep(step, all, batch));
  if (evaluate) MUSTER_RETURN_IF_ERROR(CheckEvaluation(*evaluate, all));
  return CheckStateDicts(*this, all);
}

std::vector<std::string> TensorNames(const Value& tensors) { return LeafNames(TypeOf(tensors)); }

absl::StatusOr<Value> ToStateDict(const Model& model, const ModelTensors& tensors,
                                  const Context& context) {
  if (!model.to_state_dict) return OwnStateDict(tensors);
  return context.Invoke(*model.to_state_dict, AsTuple(tensors));
}

absl::StatusOr<ModelTensors> FromStateDict(const Model& model, const Value& state_dict,
                                           const Context& context) {
  MUSTER_RETURN_IF_ERROR(model.Check());
  if (!state_dict.is_tuple()) return InvalidArgument("a state_dict must be a tuple with names");
  const Type wanted = model.from_state_dict ? *model.from_state_dict->type()->parameter()
                                            : TypeOf(OwnStateDict(model.tensors));
  std::vector<Value> entries;
  for (const Type& type : wanted.elements()) {
    const std::string_view name = wanted.names()[entries.size()];
    const Value* const entry = state_dict.Find(name);
    if (entry == nullptr) return InvalidArgument("the given weights lack ", Quote(name));
    MUSTER_ASSIGN_OR_RETURN(entries.emplace_back(), Converted(name, *entry, type, context));
  }
  for (size_t i = 0; i < state_dict.elements().size(); ++i) {
    if (wanted.names().Find(state_dict.names()[i])) continue;
    return InvalidArgument("the model has no tensor named ", Quote(state_dict.names()[i]));
  }
  Value all = Value::Tuple(std::move(entries));
  if (model.from_state_dict) {
    MUSTER_ASSIGN_OR_RETURN(all, context.Invoke(*model.from_state_dict, std::move(all)));
  }
  const Type type = TypeOf(AsTuple(model.tensors));
  all = Unflatten(type, Flatten(all));
  MUSTER_RETURN_IF_ERROR(all.CheckType(type));
  return ModelTensors{all[0], all[1], all[2]};
}

absl::StatusOr<Model> BuildModel(const ModelDefinition& definition) {
  MUSTER_ASSIGN_OR_RETURN(const Type weights, definition.weights.GetType());
  MUSTER_ASSIGN_OR_RETURN(const Computation step, internal::BuildStep(definition, weights));
  const auto score = [&](const Expr& argument) {
    const auto& loss = definition.test_loss ? definition.test_loss : definition.loss;
    return Tuple({loss(argument[0], argument[3]),
                  definition.metrics ? definition.metrics(argument[0], argument[3]) : Expr()});
  };
  MUSTER_ASSIGN_OR_RETURN(const Computation evaluate, Build(*step.type()->parameter(), score));
  Model model{definition.name, {definition.weights}, definition.batch, step, evaluate};
  MUSTER_RETURN_IF_ERROR(model.Check());
  return model;
}

}  // namespace muster
