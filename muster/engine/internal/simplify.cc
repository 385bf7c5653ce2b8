#include "muster/engine/internal/simplify.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "muster/base/support/subnormals.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/structural_ops.h"
#include "muster/values/support/graph_digest.h"

namespace muster::internal {
namespace {

constexpr int kNone = -1;
// Folding happens at load, where it cannot be cancelled, and its results stay in the plan for good.
// These bounds admit shape arithmetic and small tables, and leave real work for run time.
constexpr int64_t kLargestFoldedInput = 1024;
constexpr int64_t kLargestFoldedOutput = 16384;
constexpr size_t kLargestFoldedBytes = size_t{256} << 10;  // Strings may have any length.

// What readers of an output should read instead, and the node that they must then come after.
struct Source {
  Port port;
  int after = kNone;
};

// An op may take a few integers as a shape or a count. Large ones are left for run time, where the
// memory is brief and the work can be cancelled.
template <typename T>
bool CouldAskForMuch(const Tensor& tensor) {
  if (tensor.dtype() != kDTypeOf<T>) return false;
  double product = 1;
  // A fraction counts as its inverse, since it may be the step of a range.
  for (const T value : tensor.values<T>()) {
    const double size = std::fabs(static_cast<double>(value));
    product *= std::max(1.0, size > 0 && size < 1 ? 1 / size : size);
  }
  return product > kLargestFoldedOutput;
}

bool IsSmall(const Tensor& tensor, bool may_be_a_size) {
  return tensor.size() <= kLargestFoldedInput && tensor.MemorySize() <= kLargestFoldedBytes &&
         !CouldAskForMuch<int32_t>(tensor) && !CouldAskForMuch<int64_t>(tensor) &&
         (!may_be_a_size || (!CouldAskForMuch<float>(tensor) && !CouldAskForMuch<double>(tensor)));
}

// Copies the graph in order, node by node. Identities and constants hand their control edges on to
// their readers, so that a constant is just a constant.
class Simplifier {
 public:
  Simplifier(const FlowGraph& graph, Compiler& compiler)
      : in_(graph),
        compiler_(compiler),
        sources_(graph.nodes.size()),
        control_sources_(graph.nodes.size()) {}

  FlowGraph Run() && {
    out_.num_arguments = in_.num_arguments;
    out_.is_loop_body = in_.is_loop_body;
    for (int index = 0; index < std::ssize(in_.nodes); ++index) Visit(index);
    for (const Port& result : in_.results) {
      const Source& source = sources_[result.node][result.output];
      out_.results.push_back(in_.is_loop_body ? WithControlEdge(source) : source.port);
      if (source.after != kNone) out_.effects.push_back(source.after);
    }
    for (const int effect : in_.effects) {
      if (control_sources_[effect] != kNone) out_.effects.push_back(control_sources_[effect]);
    }
    return std::move(out_);
  }

 private:
  void Visit(int index) {
    FlowNode node = in_.nodes[index];
    for (int& source : node.after) source = control_sources_[source];
    for (Port& input : node.inputs) {
      const Source& source = sources_[input.node][input.output];
      input = AcceptsMissingInputs(node.op) ? WithControlEdge(source) : source.port;
      if (!AcceptsMissingInputs(node.op)) node.after.push_back(source.after);
    }
    Normalize(node.after);

    if (node.op == "NoOp") {
      control_sources_[index] = JoinControlEdges(std::move(node.after));
    } else if (IsIdentity(node.op) && node.inputs.size() == 1) {
      ReplaceOutputs(index, node.inputs, std::move(node.after));
    } else if (const std::vector<Tensor> values = Fold(node); !values.empty()) {
      std::vector<Port> constants;
      for (const Tensor& value : values) constants.push_back(AddConstant(node.name, value));
      ReplaceOutputs(index, constants, std::move(node.after));
    } else if (node.op == "IdentityN") {
      for (const Port& input : node.inputs) node.after.push_back(ControlSourceOf(input));
      ReplaceOutputs(index, node.inputs, std::move(node.after));
    } else {
      const int num_outputs = node.num_outputs;
      const int kept = AddOrMerge(std::move(node));
      for (int output = 0; output < num_outputs; ++output) {
        sources_[index].push_back({{kept, output}});
      }
      control_sources_[index] = IsNeverMissing(kept) ? kNone : kept;
    }
  }

  void ReplaceOutputs(int index, const std::vector<Port>& ports, std::vector<int> after) {
    const int gathered = JoinControlEdges(std::move(after));
    for (const Port& port : ports) sources_[index].push_back({port, gathered});
    control_sources_[index] =
        ports.size() == 1 ? JoinControlEdges({gathered, ControlSourceOf(ports[0])}) : gathered;
  }

  // A node that has run exactly when this output exists.
  int ControlSourceOf(const Port& port) {
    if (IsNeverMissing(port.node)) return kNone;
    if (!MayOmitOutputs(out_.nodes[port.node].op)) return port.node;
    return AddOrMerge({.name = out_.nodes[port.node].name, .op = "Identity", .inputs = {port}});
  }

  bool IsNeverMissing(int node) const {
    return out_.nodes[node].constant() != nullptr ||
           (out_.nodes[node].op == kArgumentOp && !in_.is_loop_body);
  }

  // An output that is missing exactly when the source is, for a reader that can tell.
  Port WithControlEdge(const Source& source) {
    if (source.after == kNone) return source.port;
    return {out_.Add({.name = out_.nodes[source.port.node].name,
                      .op = "Identity",
                      .inputs = {source.port},
                      .after = {source.after}})};
  }

  // One node that comes after all of these.
  int JoinControlEdges(std::vector<int> after) {
    Normalize(after);
    if (after.size() <= 1) return after.empty() ? kNone : after[0];
    return AddOrMerge({.op = "NoOp", .after = std::move(after), .num_outputs = 0});
  }

  static void Normalize(std::vector<int>& after) {
    std::erase(after, kNone);
    std::ranges::sort(after);
    after.erase(std::unique(after.begin(), after.end()), after.end());
  }

  Port AddConstant(const std::string& name, const Tensor& value) {
    return {AddOrMerge({.name = name, .op = "Const", .attrs = {{"value", value}}})};
  }

  bool IsPure(const FlowNode& node) const { return compiler_.ops().TraitsOf(node.op).pure(); }

  int AddOrMerge(FlowNode node) {
    const Tensor* const constant = node.constant();
    if (!IsPure(node) || (constant != nullptr && constant->size() > kLargestFoldedOutput)) {
      return out_.Add(std::move(node));
    }
    Digester digester;
    digester.AddText(node.op).AddNumber(node.inputs.size()).AddNumber(node.after.size());
    for (const Port& input : node.inputs) digester.AddNumber(input.node).AddNumber(input.output);
    for (const int source : node.after) digester.AddNumber(source);
    AddToDigest(node.attrs, digester);
    const auto [equal, added] = pure_nodes_.try_emplace(digester.Finish(), out_.nodes.size());
    if (added) out_.Add(std::move(node));
    return equal->second;
  }

  // The node's outputs, if they are known now. A node that fails is left to fail when it runs.
  std::vector<Tensor> Fold(const FlowNode& node) {
    if (const Tensor* const value = node.constant()) return {*value};
    if (!IsPure(node) || node.num_outputs == 0) return {};
    const InputSet shape_inputs = compiler_.ops().TraitsOf(node.op).shape_inputs;
    const auto count = static_cast<int>(node.inputs.size());
    std::vector<Tensor> inputs;
    for (int i = 0; i < count; ++i) {
      const Tensor* const value = out_.nodes[node.inputs[i].node].constant();
      if (value == nullptr || !IsSmall(*value, shape_inputs.Contains(i, count))) return {};
      inputs.push_back(*value);
    }
    const absl::StatusOr<Kernel> kernel = compiler_.MakeKernel(node);
    if (!kernel.ok()) return {};

    const FlushSubnormals flush;
    const CancelToken never;
    RunContext run(compiler_.engine(), never, RandomKey());
    absl::StatusOr<std::vector<Tensor>> outputs =
        RunKernel(*kernel, inputs, node.num_outputs, run, /*pure=*/true);
    const auto is_small = [](const Tensor& output) {
      return ElementSize(output.dtype()) > 0 && output.size() <= kLargestFoldedOutput &&
             output.MemorySize() <= kLargestFoldedBytes;
    };
    if (!outputs.ok() || !std::ranges::all_of(*outputs, is_small)) return {};
    return *std::move(outputs);
  }

  const FlowGraph& in_;
  Compiler& compiler_;
  FlowGraph out_;
  std::vector<std::vector<Source>> sources_;  // For each output of each node of `in_`.
  std::vector<int> control_sources_;          // What a control edge from it becomes.
  absl::flat_hash_map<Digest, int> pure_nodes_;
};

}  // namespace

absl::Status Simplify(FlowGraph& graph, Compiler& compiler) {
  graph = Simplifier(graph, compiler).Run();
  return graph.Tidy();
}

}  // namespace muster::internal
