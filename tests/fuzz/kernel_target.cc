// Compiles and runs a graph. The input is a GraphDef whose last node lists the feeds, their values
// and the fetches.
#include <random>

#include "muster/engine/op_table.h"
#include "muster/engine/support/run_context.h"
#include "muster/kernels/standard_ops.h"
#include "muster/serialization/wire.h"
#include "tests/fuzz/targets.h"
#include "tests/kernels/spoiler.h"

namespace muster::testing {
namespace {

template <typename T>
std::vector<T> ListOf(const Node& node, std::string_view name) {
  std::vector<T> items;
  const auto found = node.attrs.find(name);
  const auto* list = found == node.attrs.end() ? nullptr : found->second.As<std::vector<Attr>>();
  if (list == nullptr) return items;
  for (const Attr& item : *list) {
    if (const T* value = item.As<T>()) items.push_back(*value);
  }
  return items;
}

absl::StatusOr<GoldenCase> ReadCase(std::string_view input) {
  MUSTER_ASSIGN_OR_RETURN(const Graph graph, ParseGraphDef(input));
  std::vector<Node> nodes = graph.nodes();
  if (nodes.size() < 2) return InvalidArgument("there is nothing to run");
  GoldenCase read{.feeds = ListOf<std::string>(nodes.back(), "feeds"),
                  .inputs = ListOf<Tensor>(nodes.back(), "inputs"),
                  .fetches = ListOf<std::string>(nodes.back(), "fetches")};
  if (read.feeds.size() != read.inputs.size()) return InvalidArgument("a feed has no value");
  nodes.pop_back();
  read.graph = Graph(std::move(nodes), graph.functions(), graph.producer());
  return read;
}

absl::Status RunCase(std::string_view input, absl::Duration patience) {
  static internal::Engine engine(
      {.ops = StandardOps(), .data_root = "tests/oracle/data", .plan_cache_bytes = 1 << 20});
  MUSTER_ASSIGN_OR_RETURN(GoldenCase read, ReadCase(input));
  MUSTER_ASSIGN_OR_RETURN(const auto plan, engine.Compile(read.graph, {read.feeds, read.fetches}));
  std::vector<Tensor> results(read.fetches.size());
  const CancelToken cancel = CancelToken::After(patience);
  internal::RunContext run(engine, cancel, RandomKey::FromSeed(1));
  const absl::Status status = plan->Run(run, read.inputs, results);
  Expect(!absl::IsInternal(status), Concat("a kernel answers or refuses: ", status));
  return status;
}

// Gives a node another op or another input, in the graph or in one of its functions.
Graph Rewired(const Graph& graph, std::mt19937_64& random) {
  static const std::vector<std::string> ops = StandardOps()->Names();
  std::vector<Node> top = graph.nodes();
  std::vector<GraphFunction> functions = graph.functions();
  const size_t where = random() % (functions.size() + 1);
  std::vector<Node>& nodes = where < functions.size() ? functions[where].nodes : top;
  if (nodes.empty()) return graph;
  const auto any = [&](auto& items) -> auto& { return items[random() % items.size()]; };
  Node& node = random() % 2 == 0 ? nodes.back() : any(nodes);
  const std::vector<std::string> others = any(nodes).inputs;
  if (random() % 2 == 0 || others.empty()) {
    node.op = any(ops);
  } else if (random() % 4 == 0 || node.inputs.empty()) {
    node.inputs.push_back(any(others));
  } else {
    any(node.inputs) = any(others);
  }
  return Graph(std::move(top), std::move(functions), graph.producer());
}

std::string Mutate(std::string_view input, uint64_t seed) {
  absl::StatusOr<GoldenCase> read = ReadCase(input);
  if (!read.ok()) return std::string(input);
  std::mt19937_64 random(seed);
  if (random() % 4 != 0) return KernelInput(Spoiler(seed, /*huge_sizes=*/true).Spoil(*read));
  read->graph = Rewired(read->graph, random);
  return KernelInput(*read);
}

}  // namespace

std::string KernelInput(const GoldenCase& golden) {
  std::vector<Node> nodes = golden.graph.nodes();
  nodes.push_back(
      {.attrs = {{"feeds", golden.feeds}, {"inputs", golden.inputs}, {"fetches", golden.fetches}}});
  return SerializeGraphDef(
             Graph(std::move(nodes), golden.graph.functions(), golden.graph.producer()))
      .value_or("");
}

FuzzTarget KernelTarget() { return {"kernels", RunCase, Mutate}; }

}  // namespace muster::testing
