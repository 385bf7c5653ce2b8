#include "muster/cluster/task/forwarding.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "muster/cluster/internal/part.h"
#include "muster/cluster/placement/op_traits.h"
#include "muster/engine/support/device.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/shared_state.h"
#include "muster/engine/support/structural_ops.h"

namespace muster::cluster::internal {
namespace {

const ForeignHandle* AsForeign(const Tensor& tensor) {
  return tensor.dtype() == DType::kResource ? tensor.object<ForeignHandle>() : nullptr;
}

// One node, as a function to call on another device.
struct Forwarded {
  Graph function;
  // It gives back its first input, which as a function's result would be read.
  bool returns_reference = false;
  std::optional<DeviceName> home;
};

absl::StatusOr<Forwarded> Describe(NodeInfo& node, bool gives_reference) {
  Forwarded forwarded{Graph(), gives_reference && node.num_inputs() > 0};
  Node call{.name = node.name(), .op = node.op(), .attrs = node.attrs()};
  if (node.Has(kHomeAttr)) {
    MUSTER_ASSIGN_OR_RETURN(forwarded.home, DeviceName::Parse(node.Get<std::string>(kHomeAttr)));
    call.attrs.erase(std::string(kHomeAttr));
  }
  std::vector<Node> nodes;
  const auto add = [&](std::string op, std::vector<std::string> inputs, Attrs attrs) {
    nodes.push_back({Concat(node.name(), "/_", nodes.size()), std::move(op), std::move(inputs),
                     std::move(attrs)});
    return nodes.back().name;
  };
  for (int i = 0; i < node.num_inputs(); ++i)
    call.inputs.push_back(add("_Arg", {}, {{"index", i}}));
  const int results = forwarded.returns_reference ? 0 : node.num_outputs();
  for (int i = 0; i < results; ++i) add("_Retval", {Concat(call.name, ":", i)}, {{"index", i}});
  const std::string ran = add("Const", {"^" + call.name}, {{"value", Tensor::Scalar(true)}});
  add("_Retval", {ran}, {{"index", results}});
  nodes.push_back(std::move(call));
  forwarded.function = Graph(std::move(nodes), {}, GraphOf(node).producer());
  return forwarded;
}

// Null if the node can run here.
absl::StatusOr<const DeviceName*> FindTarget(const Forwarded& node, const KernelContext& context) {
  const DeviceName& here = RunOf(context).site.device->name();
  const DeviceName* target = node.home ? &*node.home : nullptr;
  for (int i = 0; i < context.num_inputs(); ++i) {
    if (context.input(i).dtype() != DType::kResource) continue;
    const ForeignHandle* const foreign = AsForeign(context.input(i));
    const DeviceName& device = foreign != nullptr ? foreign->device : here;
    if (target != nullptr && *target != device) {
      return InvalidArgument("one op cannot use resources on both ", *target, " and ", device);
    }
    target = &device;
  }
  return target != nullptr && *target != here ? target : nullptr;
}

absl::Status Forward(const Forwarded& node, const DeviceName& target, KernelContext& context) {
  RunContext& run = RunOf(context);
  DeviceCall call{.function = node.function, .key = run.NextRandomKey(), .depth = run.depth};
  for (int i = 0; i < context.num_inputs(); ++i) call.arguments.push_back(context.input(i));
  const bool held = run.holds_shared;
  HoldSharedState(run, false);
  absl::StatusOr<std::vector<Tensor>> results =
      Await(run.site.device->Call(target, std::move(call), run.cancel), run.cancel);
  HoldSharedState(run, held);
  MUSTER_RETURN_IF_ERROR(results.status());
  if (node.returns_reference) results->assign(1, context.input(0));
  for (int i = 0; i < std::min<int>(context.num_outputs(), results->size()); ++i) {
    context.SetOutput(i, std::move((*results)[i]));
  }
  return absl::OkStatus();
}

KernelFactory Forwarding(KernelFactory factory, bool gives_reference) {
  return [factory = std::move(factory), gives_reference](NodeInfo& node) -> absl::StatusOr<Kernel> {
    MUSTER_ASSIGN_OR_RETURN(Kernel kernel, factory(node));
    if (RunsFunctions(node.attrs())) return kernel;
    MUSTER_ASSIGN_OR_RETURN(Forwarded forwarded, Describe(node, gives_reference));
    return [kernel = std::move(kernel), forwarded = std::move(forwarded)](KernelContext& context) {
      if (RunOf(context).site.device == nullptr) return kernel(context);
      MUSTER_ASSIGN_OR_RETURN(const DeviceName* const target, FindTarget(forwarded, context));
      return target != nullptr ? Forward(forwarded, *target, context) : kernel(context);
    };
  };
}

}  // namespace

bool HasForeignHandle(std::span<const Tensor> tensors) {
  return std::ranges::any_of(tensors, [](const Tensor& t) { return AsForeign(t) != nullptr; });
}

std::shared_ptr<const OpTable> MakeForwardingOps(const OpTable& ops) {
  auto table = std::make_shared<OpTable>();
  AddStructuralOps(*table);
  for (const std::string& name : ops.Names()) {
    Op op = *ops.Find(name);
    const bool stays = op.traits.pure() || PassesOn(name, 0);
    if (!stays) op.factory = Forwarding(op.factory, GivesReference(name, ops));
    table->Put(name, std::move(op));
  }
  for (const Rewrite& lowering : RewritesOf(ops).lowerings) AddLowering(*table, lowering);
  return table;
}

void HandleTable::Export(Tensor& tensor) {
  if (tensor.dtype() != DType::kResource || AsForeign(tensor) != nullptr) return;
  const std::shared_ptr<Object> object = tensor.shared_object<Object>();
  if (!object) return;
  std::vector<std::shared_ptr<Object>> dropped;
  const std::lock_guard lock(mutex_);
  const auto [found, added] = ids_.try_emplace(object.get(), last_id_ + 1);
  const uint64_t id = found->second;
  if (added) objects_.emplace(++last_id_, object);
  if (added && last_id_ % kMostUnheld == 0) {
    for (auto old = objects_.begin(); old->first + kMostUnheld <= last_id_;) {
      if (old->second.use_count() > 1) {
        ++old;
        continue;
      }
      ids_.erase(old->second.get());
      dropped.push_back(std::move(old->second));
      old = objects_.erase(old);
    }
  }
  tensor = Tensor::Resource(std::make_shared<ForeignHandle>(device_, id));
}

absl::Status HandleTable::Import(Tensor& tensor) {
  const ForeignHandle* const foreign = AsForeign(tensor);
  if (foreign == nullptr || foreign->device != device_) return absl::OkStatus();
  const std::lock_guard lock(mutex_);
  const auto found = objects_.find(foreign->id);
  if (found == objects_.end()) return NotFound("a resource of ", device_, " no longer exists");
  tensor = Tensor::Resource(found->second);
  return absl::OkStatus();
}

}  // namespace muster::cluster::internal
