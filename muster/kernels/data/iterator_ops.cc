// Ops that make iterators, name them by strings, and read them.

#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/data/data_ops.h"
#include "muster/kernels/data/declared_outputs.h"
#include "muster/kernels/data/iterator_resource.h"
#include "muster/kernels/data/stage_function.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/handles.h"
#include "muster/kernels/support/variants.h"

namespace muster::internal {
namespace {

using IteratorPtr = std::shared_ptr<IteratorResource>;

absl::StatusOr<IteratorResource*> ReadIterator(const Tensor& handle) {
  return ObjectOf<IteratorResource>(handle, "dataset iterator");
}

absl::StatusOr<IteratorPtr> FindIterator(RunContext& run, const ResourceName& name,
                                         const ElementType& type) {
  MUSTER_ASSIGN_OR_RETURN(IteratorPtr iterator, name.FindOrCreate<IteratorResource>(run, [&] {
    return std::make_shared<IteratorResource>(type, name.anonymous());
  }));
  MUSTER_RETURN_IF_ERROR(iterator->Expect(type));
  return iterator;
}

absl::StatusOr<Kernel> LoadIterator(NodeInfo& node) {
  return [name = ResourceName(node, "iterator"), type = ElementType(node)](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(IteratorPtr iterator, FindIterator(RunOf(context), name, type));
    if (context.num_outputs() > 1)
      context.SetOutput(1, Tensor::Variant(std::make_shared<Object>()));
    return SetResult(context, Tensor::Resource(std::move(iterator)));
  };
}

absl::StatusOr<Kernel> LoadOneShot(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<const Plan> factory,
                          CompileFunction(node, "dataset_factory"));
  // Nodes of different functions may have one name.
  const std::string kind =
      node.Get<std::string>("shared_name", "").empty()
          ? Concat("iterator of ", node.Get<FunctionName>("dataset_factory").name)
          : "iterator";
  return
      [factory, name = ResourceName(node, kind), type = ElementType(node)](KernelContext& context) {
        MUSTER_ASSIGN_OR_RETURN(IteratorPtr iterator, FindIterator(RunOf(context), name, type));
        if (!iterator->initialized()) {
          std::vector<Tensor> made;
          const StageFunction function{.plan = factory, .node = RunOf(context).node};
          MUSTER_RETURN_IF_ERROR(function.Call(RunOf(context), made));
          if (made.size() != 1)
            return InvalidArgument("expected a dataset, but got ", made.size(), " tensors");
          MUSTER_ASSIGN_OR_RETURN(const StagePtr dataset, ReadStage(made[0]));
          // Another run may have started it meanwhile.
          if (!iterator->initialized()) iterator->Start(RunOf(context), *dataset);
        }
        return SetResult(context, Tensor::Resource(std::move(iterator)));
      };
}

absl::Status MakeIterator(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const StagePtr dataset, ReadStage(context.input(0)));
  MUSTER_ASSIGN_OR_RETURN(IteratorResource* const iterator, ReadIterator(context.input(1)));
  iterator->Start(RunOf(context), *dataset);
  return absl::OkStatus();
}

absl::Status DeleteIterator(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(IteratorResource* const iterator, ReadIterator(context.input(0)));
  iterator->Destroy(RunOf(context));
  return absl::OkStatus();
}

absl::Status ToStringHandle(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(IteratorResource* const iterator, ReadIterator(context.input(0)));
  MUSTER_ASSIGN_OR_RETURN(std::string handle, iterator->StringHandle(RunOf(context)));
  return SetResult(context, Tensor::Scalar(std::move(handle)));
}

absl::StatusOr<Kernel> LoadFromStringHandle(NodeInfo& node) {
  return [type = ElementType(node)](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(const std::string handle,
                            ReadScalar<std::string>(context.input(0), "the handle"));
    MUSTER_ASSIGN_OR_RETURN(IteratorPtr iterator,
                            IteratorResource::FromStringHandle(RunOf(context), handle));
    MUSTER_RETURN_IF_ERROR(iterator->Expect(type));
    return SetResult(context, Tensor::Resource(std::move(iterator)));
  };
}

absl::StatusOr<bool> Advance(KernelContext& context, Element& element) {
  MUSTER_ASSIGN_OR_RETURN(IteratorResource* const iterator, ReadIterator(context.input(0)));
  return iterator->Next(RunOf(context), element);
}

absl::StatusOr<Kernel> LoadGetNext(NodeInfo& node) {
  return [outputs = DeclaredOutputs(node)](KernelContext& context) {
    Element element;
    MUSTER_ASSIGN_OR_RETURN(const bool more, Advance(context, element));
    return more ? outputs.Set(context, std::move(element)) : OutOfRange("End of sequence");
  };
}

absl::StatusOr<Kernel> LoadGetNextAsOptional(NodeInfo& node) {
  return [outputs = DeclaredOutputs(node)](KernelContext& context) {
    Element element;
    MUSTER_ASSIGN_OR_RETURN(const bool more, Advance(context, element));
    if (!more) return SetResult(context, MakeOptional(std::nullopt));
    MUSTER_RETURN_IF_ERROR(outputs.Check(element));
    return SetResult(context, MakeOptional(std::move(element)));
  };
}

// TensorFlow wraps a dataset to pass it between the devices of a process. Here it needs no
// wrapping.
absl::Status PassDataset(KernelContext& context) {
  MUSTER_RETURN_IF_ERROR(ReadStage(context.input(0)).status());
  return SetResult(context, context.TakeInput(0));
}

}  // namespace

void AddIteratorOps(OpTable& ops) {
  constexpr OpEffect kStateful = OpEffect::kStateful;
  for (const char* name : {"AnonymousIterator", "AnonymousIteratorV3", "Iterator", "IteratorV2"}) {
    ops.Add(
        name, "-> handle", LoadIterator,
        {.effect = kStateful, .duration = OpDuration::kUnbounded, .output = ResourceOutput(name)});
  }
  ops.Add("AnonymousIteratorV2", "-> handle, deleter", LoadIterator,
          {.effect = OpEffect::kStateful,
           .duration = OpDuration::kUnbounded,
           .output = OpOutput::kAnonymousResource});
  ops.Add("OneShotIterator", "-> handle", LoadOneShot,
          {.effect = OpEffect::kStateful,
           .duration = OpDuration::kUnbounded,
           .output = OpOutput::kResource});
  ops.Add("MakeIterator", "dataset, iterator ->", MakeIterator,
          {.effect = OpEffect::kStateful, .duration = OpDuration::kUnbounded});
  ops.Add("DeleteIterator", "handle, deleter ->", DeleteIterator,
          {.effect = OpEffect::kStateful, .duration = OpDuration::kUnbounded});
  ops.Add("IteratorToStringHandle", "resource_handle -> string_handle", ToStringHandle,
          {.effect = OpEffect::kStateful, .duration = OpDuration::kUnbounded});
  for (const char* name : {"IteratorFromStringHandle", "IteratorFromStringHandleV2"}) {
    ops.Add(name, "string_handle -> resource_handle", LoadFromStringHandle,
            {.effect = OpEffect::kStateful,
             .duration = OpDuration::kUnbounded,
             .output = OpOutput::kResource});
  }
  for (const char* name : {"IteratorGetNext", "IteratorGetNextSync"}) {
    ops.Add(name, "iterator -> components*output_types", LoadGetNext,
            {.effect = OpEffect::kStateful, .duration = OpDuration::kUnbounded});
  }
  ops.Add("IteratorGetNextAsOptional", "iterator -> optional", LoadGetNextAsOptional,
          {.effect = OpEffect::kStateful, .duration = OpDuration::kUnbounded});
  for (const char* name : {"WrapDatasetVariant", "UnwrapDatasetVariant"}) {
    ops.Add(name, "input_handle -> output_handle", PassDataset,
            {.effect = OpEffect::kReadOnly,
             .duration = OpDuration::kUnbounded,
             .output = OpOutput::kDataset});
  }
}

}  // namespace muster::internal
