// Ops that make, read and update variables.
#include <array>
#include <memory>
#include <string>
#include <utility>

#include "muster/engine/support/accelerator.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/variable.h"
#include "muster/kernels/array/gather.h"
#include "muster/kernels/array/scatter.h"
#include "muster/kernels/array/strided_slice.h"
#include "muster/kernels/math/elementwise.h"
#include "muster/kernels/state/state_ops.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/handles.h"

namespace muster::internal {
namespace {

absl::StatusOr<Variable*> AnyVariable(const Tensor& handle) {
  return ObjectOf<Variable>(handle, "variable");
}

absl::StatusOr<Kernel> MakeHandle(NodeInfo& node) {
  // Nothing checks the dtype of a reference when it is read.
  const DType dtype =
      node.op() == "VarHandleOp" ? DType::kInvalid : node.Get("dtype", DType::kInvalid);
  return [dtype, name = ResourceName(node, node.op() == "VarHandleOp" ? "variable" : "reference")](
             KernelContext& context) {
    const auto make = [&] {
      auto variable = std::make_shared<Variable>();
      variable->name = name.label();
      return variable;
    };
    MUSTER_ASSIGN_OR_RETURN(auto variable, name.FindOrCreate<Variable>(RunOf(context), make));
    if (dtype != DType::kInvalid && variable->value.valid() &&
        SpecOf(variable->value).dtype != dtype) {
      return InvalidArgument("the variable ", Quote(variable->name), " exists as ",
                             variable->value.TypeString(), ", not ", dtype);
    }
    return SetResult(context, Tensor::Resource(std::move(variable)));
  };
}

absl::StatusOr<Kernel> MakeRead(NodeInfo& node) {
  return [dtype = node.Get("dtype", DType::kInvalid)](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(const Variable* const variable, InitializedVariable(context.input(0)));
    if (dtype != variable->value.dtype() && dtype != DType::kInvalid) {
      return InvalidArgument("the variable ", Quote(variable->name), " is ",
                             variable->value.TypeString(), ", and cannot be read as ", dtype);
    }
    context.SetOutput(0, variable->value);
    return absl::OkStatus();
  };
}

absl::Status IsInitialized(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const Variable* const variable, AnyVariable(context.input(0)));
  return SetResult(context, Tensor::Scalar(variable->value.valid()));
}

absl::StatusOr<Kernel> MakeShape(NodeInfo& node) {
  return [dtype = node.Get("out_type", DType::kInt32)](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(const Variable* const variable, InitializedVariable(context.input(0)));
    const Shape& shape = variable->value.shape();
    return SetResult(context, MakeIntegers(dtype, {shape.rank()}, shape));
  };
}

absl::StatusOr<Kernel> MakeDestroy(NodeInfo& node) {
  return [must_exist = !node.Get("ignore_lookup_error", true)](KernelContext& context) {
    MUSTER_RETURN_IF_ERROR(ExpectDType(context.input(0), DType::kResource, "the handle"));
    if (auto* const variable = context.input(0).object<Variable>()) {
      if (must_exist) MUSTER_RETURN_IF_ERROR(InitializedVariable(context.input(0)).status());
      variable->value = Tensor();
    } else if (auto* const object = context.input(0).object<Destroyable>()) {
      if (must_exist && object->destroyed()) return NotFound("the resource has been destroyed");
      object->Destroy(RunOf(context));
    }
    return absl::OkStatus();
  };
}

// A read never copies, so there is nothing to disable.
absl::Status DisableCopyOnRead(KernelContext& context) {
  return InitializedVariable(context.input(0)).status();
}

absl::StatusOr<Kernel> MakeGather(NodeInfo& node) {
  return [batch_dims = node.Get<int64_t>("batch_dims", 0)](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(const Variable* const variable, InitializedVariable(context.input(0)));
    if (batch_dims < 0) return InvalidArgument("batch_dims is negative: ", batch_dims);
    return SetResult(context, Gather(variable->value, context.input(1), batch_dims, batch_dims));
  };
}

absl::StatusOr<Kernel> MakeGatherNd(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const BadIndices policy, ReadBadIndicesPolicy(node));
  return [policy](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(const Variable* const variable, InitializedVariable(context.input(0)));
    return SetResult(context, GatherNd(variable->value, context.input(1), policy));
  };
}

absl::Status Mismatch(const Variable& variable, const Tensor& value) {
  return InvalidArgument("the variable ", Quote(variable.name), " is ", variable.value.TypeString(),
                         ", but the value is ", value.TypeString());
}

// The updates of reference variables give back the reference, and those of resources nothing.
absl::Status PassOnReference(KernelContext& context) {
  if (context.num_outputs() > 0) context.SetOutput(0, context.input(0));
  return absl::OkStatus();
}

absl::StatusOr<Kernel> MakeAssign(NodeInfo& node) {
  return [keep_shape = node.Get("validate_shape", node.op() == "Assign")](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(Variable* const variable, AnyVariable(context.input(0)));
    const Tensor& old = variable->value;
    const Tensor& value = context.input(1);
    // Variables that held each other would never be freed.
    if (value.dtype() == DType::kResource)
      return InvalidArgument("a variable cannot hold a handle");
    if (old.valid() &&
        (old.dtype() != value.dtype() || (keep_shape && old.shape() != value.shape()))) {
      return Mismatch(*variable, value);
    }
    variable->value = context.TakeInput(1);
    return PassOnReference(context);
  };
}

Kernel Accumulating(std::string_view arithmetic) {
  return [op = FindBinaryOp(arithmetic)](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(Variable* const variable, InitializedVariable(context.input(0)));
    Tensor& total = variable->value;
    const Tensor& term = context.input(1);
    if (total.dtype() != term.dtype() || total.shape() != term.shape()) {
      return Mismatch(*variable, term);
    }
    if (!IsNumeric(total.dtype())) return UnsupportedDType(total.dtype());
    MUSTER_ASSIGN_OR_RETURN(total, Apply(*op, std::move(total), context.TakeInput(1)));
    return PassOnReference(context);
  };
}

Kernel Scattering(ScatterMode mode) {
  return [=](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(Variable* const variable, InitializedVariable(context.input(0)));
    MUSTER_RETURN_IF_ERROR(Scatter(mode, variable->value, context.input(1), context.input(2)));
    return PassOnReference(context);
  };
}

KernelFactory ScatteringNd(ScatterMode mode) {
  return [mode](NodeInfo& node) -> absl::StatusOr<Kernel> {
    MUSTER_ASSIGN_OR_RETURN(const BadIndices policy, ReadBadIndicesPolicy(node));
    return [mode, policy](KernelContext& context) {
      MUSTER_ASSIGN_OR_RETURN(Variable* const variable, InitializedVariable(context.input(0)));
      MUSTER_RETURN_IF_ERROR(
          ScatterNd(mode, variable->value, context.input(1), context.input(2), policy));
      return PassOnReference(context);
    };
  };
}

absl::StatusOr<Kernel> MakeSliceAssign(NodeInfo& node) {
  return [masks = SliceMasks::Read(node)](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(Variable* const variable, InitializedVariable(context.input(0)));
    MUSTER_RETURN_IF_ERROR(
        AssignStridedSlice(variable->value, SliceSpec(masks, context, 1), context.input(4)));
    return PassOnReference(context);
  };
}

absl::StatusOr<Kernel> MakeCountUp(NodeInfo& node) {
  return [limit = node.Get<int64_t>("limit")](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(Variable* const variable, InitializedVariable(context.input(0)));
    Tensor before = variable->value;
    MUSTER_RETURN_IF_ERROR(ExpectRank(before, 0, "the counter"));
    MUSTER_ASSIGN_OR_RETURN(const int64_t count, ReadInteger(before, "the counter"));
    if (count >= limit) return OutOfRange("the counter has reached its limit of ", limit);
    MUSTER_ASSIGN_OR_RETURN(variable->value,
                            MakeIntegers(before.dtype(), {}, std::array{count + 1}));
    return SetResult(context, std::move(before));
  };
}

absl::Status TakeValue(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(Variable* const variable, InitializedVariable(context.input(0)));
  return SetResult(context, std::exchange(variable->value, {}));
}

// LowerReferences replaces these ops.
absl::StatusOr<Kernel> Lowered(NodeInfo& /*node*/) {
  return InvalidArgument("the node is out of place");
}

constexpr OpTraits kReads = {.effect = OpEffect::kReadOnly, .duration = OpDuration::kBrief};
constexpr OpTraits kWrites = {.effect = OpEffect::kStateful, .duration = OpDuration::kBrief};
constexpr OpTraits kWritesReference = {.effect = OpEffect::kStateful,
                                       .duration = OpDuration::kBrief,
                                       .output = OpOutput::kReference,
                                       .reference_inputs = {0}};

void AddScatters(OpTable& ops) {
  for (const auto& [name, mode] : {std::pair{"Update", ScatterMode::kUpdate},
                                   {"Add", ScatterMode::kAdd},
                                   {"Sub", ScatterMode::kSub},
                                   {"Mul", ScatterMode::kMul},
                                   {"Div", ScatterMode::kDiv},
                                   {"Min", ScatterMode::kMin},
                                   {"Max", ScatterMode::kMax}}) {
    ops.Add(Concat("ResourceScatter", name), "resource, indices, updates ->", Scattering(mode),
            kWrites);
    ops.Add(Concat("Scatter", name), "ref, indices, updates -> output_ref", Scattering(mode),
            kWritesReference);
    if (mode == ScatterMode::kMul || mode == ScatterMode::kDiv) continue;
    ops.Add(Concat("ResourceScatterNd", name), "ref, indices, updates ->", ScatteringNd(mode),
            kWrites);
    ops.Add(Concat("ScatterNd", name), "ref, indices, updates -> output_ref", ScatteringNd(mode),
            kWritesReference);
  }
}

}  // namespace

void AddVariableOps(OpTable& ops) {
  ops.Add("VarHandleOp", "-> resource", MakeHandle,
          {.effect = OpEffect::kReadOnly,
           .duration = OpDuration::kBrief,
           .output = OpOutput::kSharedResource});
  ops.Add("ReadVariableOp", "resource -> value", MakeRead, kReads);
  ops.Add("VarIsInitializedOp", "resource -> is_initialized", IsInitialized, kReads);
  ops.Add(
      "VariableShape", "input -> output", MakeShape,
      {.effect = OpEffect::kReadOnly, .duration = OpDuration::kBrief, .reads_only_shapes = true});
  ops.Add("DestroyResourceOp", "resource ->", MakeDestroy, kWrites);
  ops.Add("DisableCopyOnRead", "resource ->", DisableCopyOnRead, OpEffect::kControl);
  ops.Add("ResourceGather", "resource, indices -> output", MakeGather, kReads);
  ops.Add("ResourceGatherNd", "resource, indices -> output", MakeGatherNd, kReads);
  ops.Add("AssignVariableOp", "resource, value ->", MakeAssign,
          {.effect = OpEffect::kStateful, .duration = OpDuration::kBrief, .initializes = true});
  ops.Add("AssignAddVariableOp", "resource, value ->", Accumulating("AddV2"), kWrites);
  ops.Add("AssignSubVariableOp", "resource, value ->", Accumulating("Sub"), kWrites);
  ops.Add("ResourceStridedSliceAssign", "ref, begin, end, strides, value ->", MakeSliceAssign,
          kWrites);
  ops.Add("ResourceCountUpTo", "resource -> output", MakeCountUp, kWrites);
  AddScatters(ops);

  // See references.h.
  for (const char* name : {"Variable", "VariableV2", "TemporaryVariable"}) {
    ops.Add(name, "-> ref", MakeHandle,
            {.effect = OpEffect::kReadOnly,
             .duration = OpDuration::kBrief,
             .output = OpOutput::kReference});
  }
  for (const char* name : {"RefEnter", "RefExit", "RefIdentity", "RefNextIteration"}) {
    ops.Add(name, "data -> output", Lowered,
            {.effect = OpEffect::kReadOnly,
             .duration = OpDuration::kBrief,
             .output = OpOutput::kReference,
             .reference_inputs = {0}});
  }
  ops.Add("RefSwitch", "data, pred -> output_false, output_true", Lowered,
          {.effect = OpEffect::kReadOnly,
           .duration = OpDuration::kBrief,
           .output = OpOutput::kReference,
           .reference_inputs = {0}});
  ops.Add("RefMerge", "inputs* -> output, value_index", Lowered,
          {.effect = OpEffect::kReadOnly,
           .duration = OpDuration::kBrief,
           .output = OpOutput::kReference,
           .reference_inputs = InputSet::All()});
  ops.Add("DestroyTemporaryVariable", "ref -> value", TakeValue,
          {.effect = OpEffect::kStateful, .duration = OpDuration::kBrief, .reference_inputs = {0}});
  ops.Add("CountUpTo", "ref -> output", MakeCountUp,
          {.effect = OpEffect::kStateful, .duration = OpDuration::kBrief, .reference_inputs = {0}});
  ops.Add("StridedSliceAssign", "ref, begin, end, strides, value -> output_ref", MakeSliceAssign,
          kWritesReference);
  ops.Add("IsVariableInitialized", "ref -> is_initialized", IsInitialized,
          {.effect = OpEffect::kReadOnly, .duration = OpDuration::kBrief, .reference_inputs = {0}});
  ops.Add("Assign", "ref, value -> output_ref", MakeAssign,
          {.effect = OpEffect::kStateful,
           .duration = OpDuration::kBrief,
           .output = OpOutput::kReference,
           .initializes = true,
           .reference_inputs = {0}});
  ops.Add("AssignAdd", "ref, value -> output_ref", Accumulating("AddV2"), kWritesReference);
  ops.Add("AssignSub", "ref, value -> output_ref", Accumulating("Sub"), kWritesReference);
}

}  // namespace muster::internal
