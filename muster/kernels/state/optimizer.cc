#include "muster/kernels/state/optimizer.h"

#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "muster/engine/support/variable.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/state/references.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

// Which inputs are what.
struct Roles {
  int gradient = 0;
  int indices = -1;
  int step = -1;  // The one scalar that is an int64.
  std::vector<int> scalars;
};

Roles FindRoles(std::string_view inputs, int num_variables) {
  const std::vector<absl::string_view> names = absl::StrSplit(ToAbsl(inputs), ", ");
  Roles roles;
  for (int i = num_variables; i < std::ssize(names); ++i) {
    if (names[i] == "grad") {
      roles.gradient = i;
    } else if (names[i] == "indices") {
      roles.indices = i;
    } else {
      if (names[i] == "global_step") roles.step = i;
      roles.scalars.push_back(i);
    }
  }
  return roles;
}

class OptimizerStep {
 public:
  OptimizerStep(const OptimizerRule& rule, Roles roles, RuleFlags flags)
      : rule_(rule), roles_(std::move(roles)), flags_(flags) {}

  absl::Status operator()(KernelContext& context) const {
    MUSTER_ASSIGN_OR_RETURN(const Values values, CheckedValues(context));
    MUSTER_ASSIGN_OR_RETURN(const Tensor rows, CheckedRows(context, values[0]->shape()));
    const DType stored = values[0]->dtype();
    DType computed = stored;
    while (IsFloating(computed) || IsComplex(computed)) {
      if (rule_.loops[computed] != nullptr) {
        MUSTER_RETURN_IF_ERROR(CastAll(values, computed));
        MUSTER_RETURN_IF_ERROR(Update(context, values, rows));
        if (context.num_outputs() > 0) context.SetOutput(0, context.input(0));
        return CastAll(values, stored);
      }
      computed = Wider(computed);
    }
    return UnsupportedDType(stored);
  }

 private:
  using Values = absl::InlinedVector<Tensor*, RuleOperands::kMaxVariables>;

  static absl::Status CastAll(const Values& values, DType dtype) {
    for (Tensor* const value : values) {
      if (value->dtype() != dtype) {
        MUSTER_ASSIGN_OR_RETURN(*value, Cast(*value, dtype));
      }
      value->MakeUnique();
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Values> CheckedValues(const KernelContext& context) const {
    const Tensor& gradient = context.input(roles_.gradient);
    Values values;
    for (int i = 0; i < rule_.num_variables; ++i) {
      MUSTER_ASSIGN_OR_RETURN(Variable* const variable, InitializedVariable(context.input(i)));
      values.push_back(&variable->value);
      MUSTER_RETURN_IF_ERROR(ExpectSameDType(variable->value, gradient));
      MUSTER_RETURN_IF_ERROR(ExpectSameShape(*values[0], variable->value));
    }
    for (const int index : roles_.scalars) {
      MUSTER_RETURN_IF_ERROR(ExpectDType(context.input(index),
                                         index == roles_.step ? DType::kInt64 : gradient.dtype(),
                                         "each hyperparameter"));
      MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(index), 0, "each hyperparameter"));
    }
    return values;
  }

  // The rows to update, as int64. A dense update sees each variable as one row.
  absl::StatusOr<Tensor> CheckedRows(const KernelContext& context, const Shape& shape) const {
    const Shape& gradient = context.input(roles_.gradient).shape();
    if (roles_.indices < 0 && gradient == shape) return Tensor::Scalar<int64_t>(0);
    if (roles_.indices >= 0 && shape.rank() > 0) {
      MUSTER_ASSIGN_OR_RETURN(Tensor rows, ToInt64(context.input(roles_.indices), "indices"));
      MUSTER_RETURN_IF_ERROR(ExpectRank(rows, 1, "indices"));
      MUSTER_RETURN_IF_ERROR(ExpectIndicesBelow(rows.values<int64_t>(), shape[0]));
      if (gradient == shape.AxesFrom(1).WithLeading(rows.size())) return rows;
    }
    return InvalidArgument("a gradient of shape ", gradient, " does not fit a variable of ", shape);
  }

  absl::Status Update(const KernelContext& context, const Values& values,
                      const Tensor& rows) const {
    const DType dtype = values[0]->dtype();
    MUSTER_ASSIGN_OR_RETURN(const Tensor gradient, Cast(context.input(roles_.gradient), dtype));
    if (gradient.size() == 0) return absl::OkStatus();
    RuleOperands operands = {.count = gradient.size() / rows.size(), .flags = flags_};
    std::array<Tensor, RuleOperands::kMaxScalars> scalars;
    for (size_t i = 0; i < roles_.scalars.size(); ++i) {
      MUSTER_ASSIGN_OR_RETURN(scalars[i], Cast(context.input(roles_.scalars[i]), dtype));
      operands.scalars[i] = scalars[i].bytes();
    }
    const size_t row_bytes = operands.count * ElementSize(dtype);
    for (int64_t i = 0; i < rows.size(); ++i) {
      for (size_t v = 0; v < values.size(); ++v) {
        operands.variables[v] = values[v]->mutable_bytes() + rows.data<int64_t>()[i] * row_bytes;
      }
      operands.gradient = gradient.bytes() + i * row_bytes;
      rule_.loops[dtype](operands);
    }
    return absl::OkStatus();
  }

  OptimizerRule rule_;
  Roles roles_;
  RuleFlags flags_;
};

}  // namespace

void AddOptimizerOp(OpTable& ops, const std::string& name, std::string_view inputs,
                    const OptimizerRule& rule) {
  const KernelFactory factory = [rule,
                                 roles = FindRoles(inputs, rule.num_variables)](NodeInfo& node) {
    const RuleFlags flags = {.sparse = roles.indices >= 0,
                             .nesterov = node.Get("use_nesterov", false),
                             .update_slots = node.Get("update_slots", true),
                             .linear_times_rate = node.Get("multiply_linear_by_lr", false)};
    return Kernel(OptimizerStep(rule, roles, flags));
  };
  ops.Add(Concat("Resource", name), Concat(inputs, " ->"), factory,
          {.effect = OpEffect::kStateful, .duration = OpDuration::kBrief});
  if (CountUpdatedReferences(name) == 0) return;
  ops.Add(name, Concat(inputs, " -> out"), factory,
          {.effect = OpEffect::kStateful,
           .duration = OpDuration::kBrief,
           .output = OpOutput::kReference,
           .reference_inputs = InputSet::First(CountUpdatedReferences(name))});
}

}  // namespace muster::internal
