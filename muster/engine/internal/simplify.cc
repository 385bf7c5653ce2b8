#include "muster/engine/internal/simplify.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "muster/base/support/subnormals.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/structural_ops.h"
#include "muster/values/support/graph_digest.h"

namespace muster::internal {
namespace {

constexpr int kNone = -1;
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
  for (const T value : tensor.values<T>()) {
    const double size = std::fabs(static_cast<double>(value));
    product *= std::max(1.0, size > 0 && size < 1 ? 1 / size : size);
  }
  return product > kLargestFoldedOutput;
}

bool IsSmall(const Tensor& tensor, std::string_view op) {
  return tensor.size() <= kLargestFoldedInput && tensor.MemorySize() <= kLargestFoldedBytes &&
         !CouldAskForMuch<int32_t>(tensor) && !CouldAskForMuch<int64_t>(tensor) &&
         (op != "Range" || (!CouldAskForMuch<float>(tensor) && !CouldAskForMuch<double>(tensor)));
}

// Copies the graph in order, node by node. Identities and constants hand their control edges on to
// their readers, so that a constant is just a constant.
class Simplifier {
 public:
  Simplifier(const FlowGraph& graph, Compiler& compiler)
      : in_(graph), compiler_(compiler), sources_(graph.nodes.size()), done_(graph.nodes.size()) {}

  FlowGraph Run() && {
    out_.num_arguments = in_.num_arguments;
    out_.is_loop_body = in_.is_loop_body;
    for (int index = 0; index < std::ssize(in_.nodes); ++index) Visit(index);
    for (const Port& result : in_.results) {
      const Source& source = sources_[result.node][result.output];
      out_.results.push_back(in_.is_loop_body ? Pin(source) : source.port);
      if (source.after != kNone) out_.effects.push_back(source.after);
    }
    for (const int effect : in_.effects) {
      if (done_[effect] != kNone) out_.effects.push_back(done_[effect]);
    }
    return std::move(out_);
  }

 private:
  void Visit(int index) {
    FlowNode node = in_.nodes[index];
    for (int& source : node.after) source = done_[source];
    for (Port& input : node.inputs) {
      const Source& source = sources_[input.node][input.output];
      input = AcceptsMissingInputs(node.op) ? Pin(source) : source.port;
      if (!AcceptsMissingInputs(node.op)) node.after.push_back(source.after);
    }
    Normalize(node.after);

    if (node.op == "NoOp") {
      done_[index] = Gather(std::move(node.after));
    } else if (IsIdentity(node.op) && node.inputs.size() == 1) {
      SeeThrough(index, node.inputs, std::move(node.after));
    } else if (const std::vector<Tensor> values = Fold(node); !values.empty()) {
      std::vector<Port> constants;
      for (const Tensor& value : values) constants.push_back(AddConstant(node.name, value));
      SeeThrough(index, constants, std::move(node.after));
    } else if (node.op == "IdentityN") {
      for (const Port& input : node.inputs) node.after.push_back(DoneWith(input));
      SeeThrough(index, node.inputs, std::move(node.after));
    } else {
      const int num_outputs = node.num_outputs;
      const int kept = AddOrMerge(std::move(node));
      for (int output = 0; output < num_outputs; ++output) {
        sources_[index].push_back({{kept, output}});
      }
      done_[index] = IsAlwaysThere(kept) ? kNone : kept;
    }
  }

  void SeeThrough(int index, const std::vector<Port>& ports, std::vector<int> after) {
    const int gathered = Gather(std::move(after));
    for (const Port& port : ports) sources_[index].push_back({port, gathered});
    done_[index] = ports.size() == 1 ? Gather({gathered, DoneWith(ports[0])}) : gathered;
  }

  // A node that has run exactly when this output exists.
  int DoneWith(const Port& port) {
    if (IsAlwaysThere(port.node)) return kNone;
    if (!MayOmitOutputs(out_.nodes[port.node].op)) return port.node;
    return AddOrMerge({.name = out_.nodes[port.node].name, .op = "Identity", .inputs = {port}});
  }

  bool IsAlwaysThere(int node) const {
    return out_.nodes[node].constant() != nullptr ||
           (out_.nodes[node].op == kArgumentOp && !in_.is_loop_body);
  }

  // An output that is missing exactly when the source is, for a reader that can tell.
  Port Pin(const Source& source) {
    if (source.after == kNone) return source.port;
    return {out_.Add({.name = out_.nodes[source.port.node].name,
                      .op = "Identity",
                      .inputs = {source.port},
                      .after = {source.after}})};
  }

  // One node that comes after all of these.
  int Gather(std::vector<int> after) {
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

  bool IsPure(const FlowNode& node) const {
    const Op* const op = compiler_.ops().Find(node.op);
    return op != nullptr && op->traits.pure();
  }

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
    std::vector<Operand> inputs;
    for (const Port& input : node.inputs) {
      const Tensor* const value = out_.nodes[input.node].constant();
      if (value == nullptr || !IsSmall(*value, node.op)) return {};
      inputs.push_back({.constant = value});
    }
    const absl::StatusOr<Kernel> kernel = compiler_.MakeKernel(node);
    if (!kernel.ok()) return {};

    std::vector<Tensor> outputs(node.num_outputs);
    std::vector<int32_t> slots(node.num_outputs);
    std::iota(slots.begin(), slots.end(), 0);
    const FlushSubnormals flush;
    const CancelToken never;
    RunContext run(compiler_.engine(), never, RandomKey());
    KernelContext context = KernelAccess::MakeContext(outputs.data(), inputs, slots, run);
    const bool folded =
        (*kernel)(context).ok() && std::ranges::all_of(outputs, [](const Tensor& t) {
          return ElementSize(t.dtype()) > 0 && t.size() <= kLargestFoldedOutput &&
                 t.MemorySize() <= kLargestFoldedBytes;
        });
    return folded ? outputs : std::vector<Tensor>();
  }

  const FlowGraph& in_;
  Compiler& compiler_;
  FlowGraph out_;
  std::vector<std::vector<Source>> sources_;  // For each output of each node of `in_`.
  std::vector<int> done_;                     // What a control edge from it becomes.
  absl::flat_hash_map<Digest, int> pure_nodes_;
};

}  // namespace

absl::Status Simplify(FlowGraph& graph, Compiler& compiler) {
  graph = Simplifier(graph, compiler).Run();
  return graph.Tidy();
}

}  // namespace muster::internal
