#include <algorithm>
#include <cstdio>
#include <map>

#include "absl/container/flat_hash_set.h"
#include "muster/base/status.h"
#include "muster/base/support/escape.h"
#include "muster/base/support/overloaded.h"
#include "muster/kernels/standard_ops.h"
#include "muster/learning/model_file.h"
#include "muster/learning/support/outputs.h"
#include "muster/serialization/file.h"
#include "muster/tools/commands/commands.h"

namespace muster::internal {
namespace {

using C = Computation;

void PrintLine(int indent, std::string_view text) {
  std::printf("%*s%s\n", 2 * indent, "", EscapeForOneLine(text).c_str());
}

// Lambdas and blocks take a line for each step. All else fits on one.
void PrintStructure(const C& computation, int indent, std::string_view label = "") {
  if (const auto* lambda = computation.As<C::Lambda>()) {
    PrintLine(indent, Concat(label, "(", lambda->parameter, ") ->"));
    PrintStructure(lambda->result, indent + 1);
  } else if (const auto* block = computation.As<C::Block>()) {
    PrintLine(indent, Concat(label, "let"));
    for (const auto& local : block->locals) {
      PrintStructure(local.value, indent + 1, local.name + " = ");
    }
    PrintStructure(block->result, indent, "in ");
  } else {
    PrintLine(indent, Concat(label, computation));
  }
}

// What a computation is made of. A graph that appears twice counts once.
class Census {
 public:
  void Add(const C& computation) {
    std::visit(Overloaded{[&](const C::Leaf& leaf) { AddLeaf(computation, leaf.graph); },
                          [&](const C::Intrinsic& intrinsic) { ++intrinsics_[intrinsic.uri]; },
                          [&](const C::Lambda& lambda) { Add(lambda.result); },
                          [&](const C::Block& block) {
                            for (const auto& local : block.locals) Add(local.value);
                            Add(block.result);
                          },
                          [&](const C::Call& call) {
                            Add(call.function);
                            if (call.argument) Add(*call.argument);
                          },
                          [&](const C::Tuple& tuple) {
                            for (const C& element : tuple.elements) Add(element);
                          },
                          [&](const C::Selection& selection) { Add(selection.source); },
                          [](const auto& /*childless*/) {}},
               computation.form());
  }

  void Print() const {
    PrintLine(0, "graphs:");
    for (const std::string& line : graphs_) PrintLine(1, line);
    PrintLine(0, "intrinsics:");
    for (const auto& [uri, count] : intrinsics_) PrintLine(1, Concat(uri, " ", count));
    PrintOps("ops:");
  }

  void PrintOps(std::string_view heading) const {
    PrintLine(0, heading);
    const std::vector<std::string> supported = StandardOps()->Names();
    for (const auto& [op, count] : ops_) {
      const bool known = std::ranges::binary_search(supported, op);
      PrintLine(1, Concat(op, " ", count, known ? "" : " (not supported)"));
    }
  }

 private:
  void AddLeaf(const C& leaf, const Graph& graph) {
    if (!seen_.insert(leaf.digest()).second) return;
    size_t count = 0;
    const auto add = [&](const std::vector<Node>& nodes) {
      count += nodes.size();
      for (const Node& node : nodes) {
        if (graph.FindFunction(node.op) == nullptr) ++ops_[node.op];
      }
    };
    add(graph.nodes());
    for (const GraphFunction& function : graph.functions()) add(function.nodes);
    graphs_.push_back(Concat(leaf, ": ", count, " nodes", leaf.type() ? ", " : "",
                             leaf.type() ? leaf.type()->ToString() : ""));
  }

  absl::flat_hash_set<Digest> seen_;
  std::vector<std::string> graphs_;
  std::map<std::string, int> intrinsics_;
  std::map<std::string, int> ops_;
};

absl::Status PrintCheckpoint(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(const StoredCheckpoint stored, ReadCheckpoint(path));
  PrintLine(0, Concat("checkpoint of round ", stored.checkpoint.round));
  PrintLine(0, "settings:");
  for (const auto& [name, value] : stored.settings) {
    if (!value.empty()) PrintLine(1, Concat(name, " ", value));
  }
  const absl::StatusOr<Type> type = stored.checkpoint.state.GetType();
  PrintLine(0, Concat("state: ", type.ok() ? type->ToString() : "unknown"));
  return absl::OkStatus();
}

void PrintTensors(std::string_view kind, const Value& tensors, bool lists_each) {
  const std::vector<std::string> names = TensorNames(tensors);
  const std::vector<Type> types = tensors.GetType().value_or(Type()).Leaves();
  int64_t numbers = 0;
  for (const Type& type : types) numbers += type.shape().sizes().ElementCount().value_or(0);
  if (!types.empty()) PrintLine(0, Concat(kind, ": ", numbers, " numbers"));
  for (size_t i = 0; lists_each && i < types.size(); ++i)
    PrintLine(1, Concat(names[i], " ", types[i]));
}

absl::Status PrintModel(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(const Model model, LoadModel(path));
  PrintLine(0, Concat("model: ", model.name));
  PrintLine(0, Concat("batch: ", model.batch));
  if (model.evaluate) {
    const Type metrics = model.evaluate->type()->result().elements()[1];
    std::string line = "tests: loss";
    for (size_t i = 0; i < metrics.elements().size(); ++i) line += Concat(", ", metrics.names()[i]);
    PrintLine(0, line);
  }
  // A model may store its tensors in another layout than the one that its users know.
  const bool has_state_dict = model.to_state_dict.has_value();
  PrintTensors("weights", model.tensors.weights, !has_state_dict);
  PrintTensors("buffers", model.tensors.buffers, !has_state_dict);
  PrintTensors("frozen", model.tensors.frozen, !has_state_dict);
  if (has_state_dict) {
    MUSTER_ASSIGN_OR_RETURN(const Value state_dict, ToStateDict(model, model.tensors));
    PrintTensors("state_dict", state_dict, /*lists_each=*/true);
  }
  Census census;
  census.Add(model.step);
  census.PrintOps("ops of a step:");
  return absl::OkStatus();
}

class InspectCommand final : public Command {
 public:
  std::vector<Flag> Flags() override {
    return {{"FILE", &path_,
             "A saved computation, value or model, a Computation message from TFF, or a checkpoint "
             "or its "
             "folder"}};
  }

  absl::Status Run() override {
    if (LooksLikeCheckpoint(path_)) return PrintCheckpoint(path_);
    absl::StatusOr<Value> value = LoadValue(path_);
    if (absl::IsInvalidArgument(value.status())) value = LoadComputation(path_);
    MUSTER_RETURN_IF_ERROR(value.status());
    if (IsSavedModel(*value)) return PrintModel(path_);
    const absl::StatusOr<Type> type = value->GetType();
    PrintLine(0, Concat("type: ", type.ok() ? type->ToString() : "unknown"));
    if (!value->is_computation()) {
      PrintLine(0, Concat("value: ", *value));
      return absl::OkStatus();
    }
    PrintLine(0, "structure:");
    PrintStructure(value->computation(), 1);
    Census census;
    census.Add(value->computation());
    census.Print();
    return absl::OkStatus();
  }

 private:
  std::string path_;
};

}  // namespace

std::unique_ptr<Command> MakeInspectCommand() { return std::make_unique<InspectCommand>(); }

}  // namespace muster::internal
