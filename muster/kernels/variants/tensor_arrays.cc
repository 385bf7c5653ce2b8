// The arrays and stacks of TensorFlow 1's loops. Unlike tensor lists they are resources, which ops
// change in place; an array's `flow` is a number that only puts those ops in order.

#include <map>

#include "muster/kernels/math/elementwise.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/handles.h"
#include "muster/kernels/variants/tensor_list.h"
#include "muster/kernels/variants/variant_ops.h"

namespace muster::internal {
namespace {

// Containers that held each other would never be freed.
absl::Status ExpectPlainItem(const Tensor& item) {
  if (item.dtype() != DType::kResource) return absl::OkStatus();
  return InvalidArgument("a tensor array cannot hold a handle");
}

struct TensorArray final : Object {
  struct Past {
    std::optional<Shape>
        shape;  // Of what was written, here or in the array that this is a gradient of.
    bool written = false;
    bool cleared = false;
  };

  absl::Status Resize(int64_t size) {
    MUSTER_RETURN_IF_ERROR(ResizeList(list, size));
    past.resize(size);
    return absl::OkStatus();
  }

  absl::Status Write(int64_t index, Tensor item) {
    MUSTER_RETURN_IF_ERROR(ExpectDType(item, list.dtype, "the item"));
    MUSTER_RETURN_IF_ERROR(ExpectPlainItem(item));
    if (grows && index >= std::ssize(past)) MUSTER_RETURN_IF_ERROR(Resize(index + 1));
    MUSTER_RETURN_IF_ERROR(ExpectIndex(list, index));
    if (!list.element_shape.Accepts(item.shape())) {
      return InvalidArgument("expected an item of shape ", list.element_shape, ", not ",
                             item.shape());
    }
    if (same_shapes) list.element_shape = item.shape();
    Tensor& place = list.items[index];
    if (past[index].written) {
      if (!is_gradient || !place.valid())
        return InvalidArgument("item ", index, " is written twice");
      MUSTER_RETURN_IF_ERROR(ExpectSameShape(place, item));
      MUSTER_ASSIGN_OR_RETURN(item, Apply(*FindBinaryOp("AddV2"), place, std::move(item)));
    }
    past[index] = {.shape = item.shape(), .written = true};
    place = std::move(item);
    return absl::OkStatus();
  }

  // An item that was never written is zero, if its shape is known.
  absl::StatusOr<Tensor> Read(int64_t index, const PartialShape& declared) {
    MUSTER_RETURN_IF_ERROR(ExpectIndex(list, index));
    Past& known = past[index];
    if (known.cleared)
      return InvalidArgument("item ", index, " is read twice; set clear_after_read to false");
    if (known.written) {
      known.cleared = clears;
      return clears ? std::exchange(list.items[index], {}) : list.items[index];
    }
    if (known.shape) return Tensor::Zeros(list.dtype, *known.shape);
    const std::optional<PartialShape> shape = declared.Merge(list.element_shape);
    if (shape && shape->fully_known()) return Tensor::Zeros(list.dtype, shape->sizes());
    return InvalidArgument("item ", index, " was never written, and its shape is not known");
  }

  TensorList list;
  std::vector<Past> past;  // One for each item.
  bool grows = false;
  bool clears = false;
  bool same_shapes = false;
  bool is_gradient = false;  // Its writes add up.
  std::map<std::string, std::shared_ptr<TensorArray>> gradients;
};

absl::Status SetFlow(KernelContext& context) {
  context.SetOutput(context.num_outputs() - 1, Tensor::Scalar(0.0F));
  return absl::OkStatus();
}

absl::StatusOr<Kernel> LoadArray(NodeInfo& node) {
  TensorArray model;
  model.list.dtype = node.Get<DType>("dtype");
  model.list.element_shape = node.Get("element_shape", PartialShape::UnknownRank());
  model.grows = node.Get("dynamic_size", false);
  model.clears = node.Get("clear_after_read", true);
  model.same_shapes = node.Get("identical_element_shapes", false);
  return [model](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(const int32_t size, ReadScalar<int32_t>(context.input(0), "size"));
    auto array = std::make_shared<TensorArray>(model);
    MUSTER_RETURN_IF_ERROR(array->Resize(size));
    context.SetOutput(0, Tensor::Resource(std::move(array)));
    return SetFlow(context);
  };
}

absl::StatusOr<TensorArray*> ReadArray(const KernelContext& context) {
  return ObjectOf<TensorArray>(context.input(0), "tensor array");
}

absl::StatusOr<Kernel> LoadGradient(NodeInfo& node) {
  return [source = node.Get<std::string>("source")](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(TensorArray* const array, ReadArray(context));
    array->grows = false;
    std::shared_ptr<TensorArray>& gradient = array->gradients[source];
    if (gradient == nullptr) {
      gradient = std::make_shared<TensorArray>();
      gradient->list.dtype = array->list.dtype;
      gradient->list.element_shape = array->list.element_shape;
      gradient->list.items.resize(array->past.size());
      for (const TensorArray::Past& item : array->past) gradient->past.push_back({item.shape});
      gradient->is_gradient = true;
    }
    context.SetOutput(0, Tensor::Resource(gradient));
    return SetFlow(context);
  };
}

absl::Status Write(TensorArray& array, KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const int32_t index, ReadScalar<int32_t>(context.input(1), "index"));
  MUSTER_RETURN_IF_ERROR(array.Write(index, context.TakeInput(2)));
  return SetFlow(context);
}

absl::Status Read(TensorArray& array, KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const int32_t index, ReadScalar<int32_t>(context.input(1), "index"));
  return SetResult(context, array.Read(index, PartialShape::UnknownRank()));
}

absl::Status Scatter(TensorArray& array, KernelContext& context) {
  const Tensor& indices = context.input(1);
  const Tensor& rows = context.input(2);
  MUSTER_RETURN_IF_ERROR(ExpectDType(indices, DType::kInt32, "indices"));
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(rows, 1, "value"));
  if (indices.shape() != Shape{rows.dim(0)}) {
    return InvalidArgument("indices of shape ", indices.shape(), " cannot place ", rows.dim(0),
                           " rows");
  }
  for (int64_t i = 0; i < indices.size(); ++i) {
    MUSTER_RETURN_IF_ERROR(array.Write(indices.data<int32_t>()[i], rows.Row(i)));
  }
  return SetFlow(context);
}

absl::StatusOr<Kernel> LoadGather(NodeInfo& node) {
  return
      [declared = node.Get("element_shape", PartialShape::UnknownRank())](KernelContext& context) {
        MUSTER_ASSIGN_OR_RETURN(TensorArray* const array, ReadArray(context));
        MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(1), 1, "indices"));
        MUSTER_ASSIGN_OR_RETURN(const Integers indices, ReadIntegers(context.input(1), "indices"));
        std::vector<Tensor> items;
        for (const int64_t index : indices) {
          MUSTER_ASSIGN_OR_RETURN(items.emplace_back(), array->Read(index, declared));
        }
        const PartialShape shape = declared.Merge(array->list.element_shape).value_or(declared);
        return SetResult(context, StackItems(array->list.dtype, shape, items));
      };
}

absl::Status Split(TensorArray& array, KernelContext& context) {
  TensorList parts;
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(context.input(1), 1, "value"));
  MUSTER_RETURN_IF_ERROR(SplitIntoItems(context.input(1), context.input(2), parts));
  if (!array.grows && parts.items.size() != array.past.size()) {
    return InvalidArgument("cannot put ", parts.items.size(), " parts in an array of ",
                           array.past.size());
  }
  for (int64_t i = 0; i < std::ssize(parts.items); ++i) {
    MUSTER_RETURN_IF_ERROR(array.Write(i, std::move(parts.items[i])));
  }
  return SetFlow(context);
}

absl::StatusOr<Kernel> LoadConcat(NodeInfo& node) {
  const auto row = node.Get("element_shape_except0", PartialShape::UnknownRank());
  const PartialShape declared =
      row.has_rank() ? row.sizes().WithLeading(PartialShape::kUnknown) : row;
  return [declared](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(TensorArray* const array, ReadArray(context));
    std::vector<Tensor> items;
    for (int64_t i = 0; i < std::ssize(array->past); ++i) {
      MUSTER_ASSIGN_OR_RETURN(items.emplace_back(), array->Read(i, declared));
    }
    return ConcatenateItems(array->list.dtype, declared, items, {}, context);
  };
}

absl::Status Size(TensorArray& array, KernelContext& context) {
  return SetResult(context, Tensor::Scalar(static_cast<int32_t>(array.past.size())));
}

absl::Status Close(TensorArray& array, KernelContext& /*context*/) {
  array.grows = false;
  return array.Resize(0);
}

struct Stack final : Object {
  TensorList list;
};

absl::Status MakeStack(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const int64_t most, ReadScalar<int32_t>(context.input(0), "max_size"));
  auto stack = std::make_shared<Stack>();
  stack->list.capacity = most < 0 ? TensorList::kMaxLength : std::min(most, TensorList::kMaxLength);
  return SetResult(context, Tensor::Resource(std::move(stack)));
}

absl::Status Push(Stack& stack, KernelContext& context) {
  if (context.input(1).object<Stack>() != nullptr)
    return InvalidArgument("a stack cannot hold another");
  if (std::ssize(stack.list.items) >= stack.list.capacity) {
    return InvalidArgument("the stack is full, at ", stack.list.capacity, " items");
  }
  return SetResult(context, stack.list.items.emplace_back(context.TakeInput(1)));
}

absl::Status Pop(Stack& stack, KernelContext& context) {
  if (stack.list.items.empty()) return InvalidArgument("the stack is empty");
  context.SetOutput(0, std::move(stack.list.items.back()));
  stack.list.items.pop_back();
  return absl::OkStatus();
}

absl::Status CloseStack(Stack& stack, KernelContext& /*context*/) {
  stack.list.capacity = 0;
  return ResizeList(stack.list, 0);
}

}  // namespace

void AddTensorArrayOps(OpTable& ops) {
  constexpr OpEffect kStateful = OpEffect::kStateful;
  const auto add = [&](const char* name, std::string_view signature, decltype(&Size) method) {
    ops.Add(name, signature, MethodOf<TensorArray>("tensor array", method), kStateful);
  };
  ops.Add("TensorArrayV3", "size -> handle, flow", LoadArray,
          {.effect = OpEffect::kStateful, .output = OpOutput::kResource});
  ops.Add("TensorArrayGradV3", "handle, flow_in -> grad_handle, flow_out", LoadGradient,
          {.effect = OpEffect::kStateful, .output = OpOutput::kResource});
  ops.Add("TensorArrayGatherV3", "handle, indices, flow_in -> value", LoadGather, kStateful);
  ops.Add("TensorArrayConcatV3", "handle, flow_in -> value, lengths", LoadConcat, kStateful);
  add("TensorArrayWriteV3", "handle, index, value, flow_in -> flow_out", Write);
  add("TensorArrayReadV3", "handle, index, flow_in -> value", Read);
  add("TensorArrayScatterV3", "handle, indices, value, flow_in -> flow_out", Scatter);
  add("TensorArraySplitV3", "handle, value, lengths, flow_in -> flow_out", Split);
  add("TensorArraySizeV3", "handle, flow_in -> size", Size);
  add("TensorArrayCloseV3", "handle ->", Close);

  ops.Add("StackV2", "max_size -> handle", MakeStack,
          {.effect = OpEffect::kStateful, .output = OpOutput::kResource});
  ops.Add("StackPushV2", "handle, elem -> output", MethodOf<Stack>("stack", Push), kStateful);
  ops.Add("StackPopV2", "handle -> elem", MethodOf<Stack>("stack", Pop), kStateful);
  ops.Add("StackCloseV2", "handle ->", MethodOf<Stack>("stack", CloseStack), kStateful);
}

}  // namespace muster::internal
