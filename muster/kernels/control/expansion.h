// For lowerings that replace a node with several others.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "muster/base/status.h"
#include "muster/engine/support/flow_graph.h"
#include "muster/kernels/support/cast.h"
#include "muster/values/support/find_attr.h"

namespace muster::internal {

template <typename T>
std::vector<T> ListAttr(const FlowNode& node, std::string_view name) {
  std::vector<T> list;
  if (const auto* items = FindAttr<std::vector<Attr>>(node, name)) {
    for (const Attr& item : *items) list.push_back(item.As<T>() != nullptr ? *item.As<T>() : T());
  }
  return list;
}

// Writes the plain nodes that stand for one node.
class Expansion {
 public:
  Expansion(FlowGraph& graph, size_t index)
      : graph_(graph), index_(index), original_(graph.nodes[index]) {
    start_ = Add({.op = "Identity", .inputs = {original_.inputs[0]}, .after = original_.after});
  }

  const FlowNode& original() const { return original_; }
  Port start() const { return start_; }

  // The original node's next input after the first.
  Port Take() {
    if (next_ < original_.inputs.size()) return original_.inputs[next_++];
    ++next_;
    return start_;
  }

  // Makes the original node pass these on, once all its inputs have been taken.
  absl::Status Finish(std::vector<Port> outputs) {
    if (next_ != original_.inputs.size()) {
      status_ = InvalidArgument("it needs ", next_, " inputs, but has ", original_.inputs.size());
    }
    MUSTER_RETURN_IF_ERROR(Annotate(status_, original_.op, " node ", Quote(original_.name)));
    FlowNode& node = graph_.nodes[index_];
    node.op = "IdentityN";
    // A session loads the node again, and then counts its tensors by this. Their types play no
    // part.
    node.attrs = {{"T", std::ssize(outputs)}};
    node.inputs = std::move(outputs);
    node.after.clear();
    return absl::OkStatus();
  }

  // The node has the original's attributes, unless `attrs` has others.
  Port Op(std::string op, std::vector<Port> inputs, Attrs attrs = {}, int outputs = 1) {
    attrs.insert(original_.attrs.begin(), original_.attrs.end());
    return Add({.op = std::move(op),
                .attrs = std::move(attrs),
                .inputs = std::move(inputs),
                .num_outputs = outputs});
  }

  Port Constant(absl::StatusOr<Tensor> value) {
    status_.Update(value.status());
    if (!value.ok()) return start_;
    Attrs attrs = {{"dtype", value->dtype()}, {"value", *value}};
    // The edge puts it inside any loop that the original node is in.
    return Add({.op = "Const", .attrs = std::move(attrs), .after = {start_.node}});
  }

  Port Number(double value) {
    const auto* const dtype = FindAttr<DType>(original_, "T");
    return Constant(Cast(Tensor::Scalar(value), dtype != nullptr ? *dtype : DType::kFloat32));
  }

  float Setting(std::string_view name, float fallback) const {
    const auto* const value = FindAttr<float>(original_, name);
    return value != nullptr ? *value : fallback;
  }

  void Fail(const absl::Status& failure) { status_.Update(failure); }

 private:
  Port Add(FlowNode node) {
    node.name = original_.name;
    node.devices = original_.devices;
    return {graph_.Add(std::move(node))};
  }

  FlowGraph& graph_;
  size_t index_;
  const FlowNode original_;
  Port start_;
  size_t next_ = 1;
  absl::Status status_;
};

}  // namespace muster::internal
