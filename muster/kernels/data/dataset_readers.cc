// Ops that read a dataset's elements: all at once, or through an iterator.

#include <iterator>

#include "muster/kernels/data/data_ops.h"
#include "muster/kernels/data/declared_outputs.h"
#include "muster/kernels/data/stage_function.h"
#include "muster/kernels/data/variants.h"
#include "muster/kernels/internal/arguments.h"

namespace muster::internal {
namespace {

// The training loop. The state is moved through the function, which can so update it in place, and
// a step allocates nothing here.
absl::Status Reduce(RunContext& run, Iterator& input, const StageFunction& function,
                    std::vector<Tensor>& state) {
  Element element;
  while (true) {
    MUSTER_ASSIGN_OR_RETURN(const bool more, input.Next(run, element));
    if (!more) return absl::OkStatus();
    std::ranges::move(element, std::back_inserter(state));
    MUSTER_RETURN_IF_ERROR(function.Call(run, state));
  }
}

absl::StatusOr<Kernel> LoadReduce(NodeInfo& node) {
  const int state_size = CountTypes(node, "Tstate");
  MUSTER_ASSIGN_OR_RETURN(const auto function,
                          UnboundFunction::Load(node, "f", "Targuments", 1 + state_size));
  return [=, outputs = DeclaredOutputs(node)](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
    const StageFunction step = function.Bind(context);
    if (step.plan->num_results() != state_size) {
      return InvalidArgument("the function gives ", step.plan->num_results(),
                             " tensors for a state of ", state_size);
    }
    std::vector<Tensor> state;
    state.reserve(step.plan->num_arguments());
    for (int i = 0; i < state_size; ++i) state.push_back(context.TakeInput(1 + i));
    input->Rewind();
    MUSTER_RETURN_IF_ERROR(Reduce(context.run(), *input->IterateToEnd(), step, state));
    return outputs.Set(context, std::move(state));
  };
}

absl::StatusOr<Kernel> LoadToSingleElement(NodeInfo& node) {
  return [outputs = DeclaredOutputs(node)](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
    const std::unique_ptr<Iterator> pass = input->Iterate();
    Element first;
    MUSTER_ASSIGN_OR_RETURN(const bool any, pass->Next(context.run(), first));
    if (!any) return InvalidArgument("expected one element, but the dataset is empty");
    Element second;
    MUSTER_ASSIGN_OR_RETURN(const bool several, pass->Next(context.run(), second));
    if (several) return InvalidArgument("expected one element, but the dataset has more");
    return outputs.Set(context, std::move(first));
  };
}

absl::Status Cardinality(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
  return SetResult(context, Tensor::Scalar(input->cardinality()));
}

// What an iterator's resource tensor refers to.
struct IteratorResource final : Object {
  std::unique_ptr<Iterator> pass;
  bool running = false;
};

absl::StatusOr<IteratorResource*> ReadIterator(const Tensor& handle) {
  auto* const iterator = handle.object<IteratorResource>();
  if (iterator == nullptr)
    return InvalidArgument("expected an iterator, got ", handle.TypeString());
  if (iterator->running)
    return InvalidArgument("a dataset's function may not use its own iterator");
  return iterator;
}

absl::Status AnonymousIterator(KernelContext& context) {
  const auto iterator = std::make_shared<IteratorResource>();
  context.SetOutput(0, Tensor::Resource(iterator));
  if (context.num_outputs() > 1) context.SetOutput(1, Tensor::Variant(std::make_shared<Object>()));
  return absl::OkStatus();
}

absl::StatusOr<Kernel> LoadNamedIterator(NodeInfo& node) {
  const auto shared = node.Get<std::string>("shared_name", "");
  const std::string name = Concat("iterator:", node.Get<std::string>("container", ""), ":",
                                  shared.empty() ? node.name() : shared);
  return [name](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(auto iterator, context.run().resources().FindOrCreate<IteratorResource>(
                                               name, std::make_shared<IteratorResource>));
    return SetResult(context, Tensor::Resource(std::move(iterator)));
  };
}

absl::Status MakeIterator(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
  MUSTER_ASSIGN_OR_RETURN(IteratorResource * iterator, ReadIterator(context.input(1)));
  iterator->pass = input->Iterate();
  return absl::OkStatus();
}

absl::Status DeleteIterator(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(IteratorResource * iterator, ReadIterator(context.input(0)));
  iterator->pass.reset();
  return absl::OkStatus();
}

absl::StatusOr<bool> Advance(KernelContext& context, Element& element) {
  MUSTER_ASSIGN_OR_RETURN(IteratorResource * iterator, ReadIterator(context.input(0)));
  if (iterator->pass == nullptr) return FailedPrecondition("the iterator is not initialised");
  iterator->running = true;
  absl::StatusOr<bool> more = iterator->pass->Next(context.run(), element);
  iterator->running = false;
  return more;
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

}  // namespace

void AddDatasetReaders(OpTable& ops) {
  constexpr OpEffect kStateful = OpEffect::kStateful;
  ops.Add("ReduceDataset",
          "input_dataset, initial_state*Tstate, other_arguments*Targuments -> "
          "components*output_types",
          LoadReduce, kStateful);
  ops.Add("DatasetToSingleElement", "dataset -> components*output_types", LoadToSingleElement,
          kStateful);
  ops.Add("DatasetCardinality", "input_dataset -> cardinality", Cardinality, kStateful);

  ops.Add("AnonymousIteratorV2", "-> handle, deleter", AnonymousIterator, kStateful);
  ops.Add("AnonymousIteratorV3", "-> handle", AnonymousIterator, kStateful);
  ops.Add("IteratorV2", "-> handle", LoadNamedIterator, kStateful);
  ops.Add("MakeIterator", "dataset, iterator ->", MakeIterator, kStateful);
  ops.Add("DeleteIterator", "handle, deleter ->", DeleteIterator, kStateful);
  for (const char* name : {"IteratorGetNext", "IteratorGetNextSync"}) {
    ops.Add(name, "iterator -> components*output_types", LoadGetNext, kStateful);
  }
  ops.Add("IteratorGetNextAsOptional", "iterator -> optional", LoadGetNextAsOptional, kStateful);
}

}  // namespace muster::internal
