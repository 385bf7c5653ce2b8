#include "tests/kernels/graph_script.h"

#include <utility>

#include "muster/engine/support/engine.h"
#include "muster/kernels/standard_ops.h"

namespace muster::testing {

std::string GraphScript::Add(std::string op, const std::vector<Tensor>& inputs, Attrs attrs) {
  return AddOn("", std::move(op), inputs, std::move(attrs));
}

std::string GraphScript::AddOn(const std::string& handle, std::string op,
                               const std::vector<Tensor>& inputs, Attrs attrs) {
  Node node = {.name = Concat(op, nodes_.size()), .op = std::move(op), .attrs = std::move(attrs)};
  if (!handle.empty()) node.inputs.push_back(handle);
  for (const Tensor& input : inputs) {
    const std::string name = Concat("input", feeds_.size());
    nodes_.push_back({.name = name, .op = "Placeholder", .attrs = {{"dtype", input.dtype()}}});
    node.inputs.push_back(name);
    feeds_.push_back(name);
    arguments_.push_back(input);
  }
  if (!last_.empty()) node.inputs.push_back("^" + last_);
  last_ = node.name;
  nodes_.push_back(std::move(node));
  return last_;
}

absl::StatusOr<std::vector<Tensor>> GraphScript::Run(const std::vector<std::string>& fetches,
                                                     const RandomKey& key) const {
  internal::Engine engine({.ops = StandardOps()});
  MUSTER_ASSIGN_OR_RETURN(const auto plan,
                          engine.Compile(Graph(nodes_), {feeds_, fetches, {last_}}));
  const CancelToken never;
  internal::RunContext run(engine, never, key);
  std::vector<Tensor> arguments = arguments_;
  std::vector<Tensor> results(fetches.size());
  MUSTER_RETURN_IF_ERROR(plan->Run(run, arguments, results));
  return results;
}

}  // namespace muster::testing
