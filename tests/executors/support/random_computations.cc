#include <functional>
#include <map>
#include <random>

#include "muster/base/text.h"
#include "tests/executors/support/calls.h"
#include "tests/executors/support/contract.h"

namespace muster::testing {
namespace {

using C = Computation;

constexpr int kModulus = 1009;

// The two leaves that the computations use. The second depends on the order of its operands.
const C& Plus() {
  static const C plus =
      Function("<int32,int32>", [](const Expr& a, const Expr& b) { return a + b; });
  return plus;
}
const C& Mix() {
  static const C mix = Function("<int32,int32>", [](const Expr& a, const Expr& b) {
    return (a % kModulus * 3 + b) % kModulus;
  });
  return mix;
}

// The serial evaluator's values. A federated one is its members.
struct Plain {
  int number = 0;
  std::vector<Plain> parts;
  std::function<Plain(const Plain&)> function;
};
using Scope = std::map<std::string, Plain>;

Plain ApplyIntrinsic(const std::string& uri, const Plain& x, int clients) {
  if (uri == "federated_value_at_server") return {.parts = {x}};
  if (uri == "federated_broadcast") return {.parts = std::vector(clients, x.parts[0])};
  Plain out;
  if (uri == "federated_zip_at_clients") {
    for (int i = 0; i < clients; ++i)
      out.parts.push_back({.parts = {x.parts[0].parts[i], x.parts[1].parts[i]}});
  } else if (uri == "federated_aggregate") {
    Plain state = x.parts[1];
    for (const Plain& member : x.parts[0].parts)
      state = x.parts[2].function({.parts = {state, member}});
    out.parts = {x.parts[4].function(state)};
  } else {
    for (const Plain& member : x.parts[1].parts) out.parts.push_back(x.parts[0].function(member));
  }
  return out;
}

Plain Evaluate(const C& c, Scope scope, int clients) {
  if (const auto* literal = c.As<C::Literal>()) return {literal->value.scalar<int>()};
  if (const auto* reference = c.As<C::Reference>()) return scope.at(reference->name);
  if (const auto* pick = c.As<C::Selection>())
    return Evaluate(pick->source, scope, clients).parts[pick->index];
  if (const auto* call = c.As<C::Call>()) {
    return Evaluate(call->function, scope, clients)
        .function(Evaluate(*call->argument, scope, clients));
  }
  if (const auto* block = c.As<C::Block>()) {
    for (const auto& local : block->locals)
      scope[local.name] = Evaluate(local.value, scope, clients);
    return Evaluate(block->result, scope, clients);
  }
  Plain out;
  if (const auto* tuple = c.As<C::Tuple>()) {
    for (const C& element : tuple->elements) out.parts.push_back(Evaluate(element, scope, clients));
    return out;
  }
  out.function = [=](const Plain& x) mutable -> Plain {
    if (const auto* intrinsic = c.As<C::Intrinsic>())
      return ApplyIntrinsic(intrinsic->uri, x, clients);
    if (const auto* lambda = c.As<C::Lambda>()) {
      scope[lambda->parameter] = x;
      return Evaluate(lambda->result, scope, clients);
    }
    const int a = x.parts[0].number;
    const int b = x.parts[1].number;
    return {c == Plus() ? a + b : (a % kModulus * 3 + b) % kModulus};
  };
  return out;
}

class Generator {
 public:
  enum Sort : uint8_t { kNumber, kPair, kFunction, kAtServer, kAtClients };
  using Names = std::map<std::string, Sort>;

  Generator(unsigned seed, const Abilities& abilities) : random_(seed), abilities_(abilities) {}

  C Make(Sort sort, const Names& names, int depth) {
    std::vector<std::string> usable;
    for (const auto& [name, its_sort] : names) {
      if (its_sort == sort) usable.push_back(name);
    }
    if (!usable.empty() && Pick(3) > (depth > 0 ? 1 : -1))
      return C(C::Reference{usable[Pick(usable.size())]});
    if (depth > 0 && abilities_.lambdas && Pick(3) == 0) return MakeBlock(sort, names, depth - 1);
    const int below = depth - 1;
    switch (sort) {
      case kPair:
        return C(C::Tuple{{Make(kNumber, names, below), Make(kNumber, names, below)}});
      case kFunction:
        return MakeLambda(kNumber, names, below);
      case kAtServer:
        return MakeAtServer(names, below);
      case kAtClients:
        return MakeAtClients(names, below);
      case kNumber:
        break;
    }
    const int form = depth > 0 ? Pick(abilities_.lambdas ? 3 : 2) : -1;
    if (form == 0) return C(C::Call{Mix(), Make(kPair, names, below)});
    if (form == 1) return C(C::Selection{Make(kPair, names, below), static_cast<size_t>(Pick(2))});
    if (form == 2) return C(C::Call{Make(kFunction, names, below), Make(kNumber, names, below)});
    return C(C::Literal{Tensor::Scalar(Pick(kModulus))});
  }

 private:
  int Pick(size_t count) { return static_cast<int>(random_() % count); }
  std::string NewName() { return Concat("v", Pick(5)); }  // So few that they often shadow.

  static C Apply(const char* uri, std::vector<C> arguments) {
    return C(C::Call{Intrinsic(uri),
                     arguments.size() == 1 ? arguments[0] : C(C::Tuple{std::move(arguments)})});
  }

  C MakeBlock(Sort sort, Names names, int depth) {
    std::vector<C::Block::Local> locals;
    for (int count = 1 + Pick(2); count > 0; --count) {
      const auto local = static_cast<Sort>(Pick(sort >= kAtServer ? 5 : 3));
      locals.push_back({NewName(), Make(local, names, depth)});
      names[locals.back().name] = local;
    }
    return C(C::Block{std::move(locals), Make(sort, names, depth)});
  }

  C MakeLambda(Sort parameter, Names names, int depth) {
    const std::string name = NewName();
    names[name] = parameter;
    return C(C::Lambda{name, Make(kNumber, names, depth)});
  }

  C MakeAtServer(const Names& names, int depth) {
    const int form = depth >= 0 ? Pick(4) : 0;
    if (form == 0) return Apply("federated_value_at_server", {Make(kNumber, names, depth)});
    if (form == 1)
      return Apply("federated_apply",
                   {Make(kFunction, names, depth), Make(kAtServer, names, depth)});
    const C zero = form == 2 ? C(C::Literal{Tensor::Scalar(0)}) : Make(kNumber, names, depth);
    const C& combine = form == 2 ? Plus() : Mix();
    // The report brings a sum back below the modulus, so that nothing overflows.
    const C reduced(
        C::Call{Mix(), C(C::Tuple{{C(C::Reference{"state"}), Make(kNumber, names, depth)}})});
    return Apply("federated_aggregate", {Make(kAtClients, names, depth), zero, combine, combine,
                                         C(C::Lambda{"state", reduced})});
  }

  C MakeAtClients(const Names& names, int depth) {
    const int form = depth >= 0 ? Pick(3) : 0;
    if (form == 0) return Apply("federated_broadcast", {Make(kAtServer, names, depth)});
    if (form == 1)
      return Apply("federated_map",
                   {Make(kFunction, names, depth), Make(kAtClients, names, depth)});
    const C zipped = Apply("federated_zip_at_clients",
                           {Make(kAtClients, names, depth), Make(kAtClients, names, depth)});
    return Apply("federated_map", {MakeLambda(kPair, names, depth), zipped});
  }

  std::mt19937 random_;
  const Abilities abilities_;
};

// Uses only the five verbs, for a computation without lambdas.
Handle Drive(Executor& executor, const C& c) {
  if (const auto* call = c.As<C::Call>()) {
    return CallOn(executor, call->function, {Drive(executor, *call->argument)});
  }
  if (const auto* pick = c.As<C::Selection>()) {
    return executor.CreateSelection(Drive(executor, pick->source), pick->index);
  }
  const auto* const tuple = c.As<C::Tuple>();
  if (tuple == nullptr) return executor.CreateValue(c);
  return executor.CreateTuple(
      {Drive(executor, tuple->elements[0]), Drive(executor, tuple->elements[1])});
}

std::vector<int> NumbersIn(const Plain& plain) {
  std::vector<int> numbers;
  for (const Plain& part : plain.parts) numbers.push_back(part.number);
  return numbers;
}

std::vector<int> NumbersIn(const Value& value, int64_t count) {
  const std::span<const Value> parts = value.is_tuple() ? value.elements() : value.members();
  std::vector<int> numbers;
  for (const Value& part : parts) numbers.push_back(part.tensor().scalar<int>());
  if (value.is_federated() && value.all_equal()) numbers.resize(count, numbers[0]);
  return numbers;
}

}  // namespace

void CheckRandomComputations(Executor& executor, const Abilities& abilities, int count) {
  const bool placed = abilities.lambdas && abilities.num_clients >= 0;
  const int clients = placed ? static_cast<int>(abilities.num_clients) : 0;
  Plain members;
  for (int i = 0; i < clients; ++i) members.parts.push_back({i});
  for (int seed = 0; seed < count; ++seed) {
    const auto sort = !placed         ? Generator::kPair
                      : seed % 2 == 0 ? Generator::kAtServer
                                      : Generator::kAtClients;
    const C body =
        Generator(seed, abilities)
            .Make(sort,
                  placed ? Generator::Names{{"data", Generator::kAtClients}} : Generator::Names(),
                  5);
    CAPTURE(seed);
    const std::vector<int> expected = NumbersIn(Evaluate(body, {{"data", members}}, clients));
    const Value got = Must(abilities.lambdas ? Apply(executor, C(C::Lambda{"data", body}),
                                                     placed ? Numbers(clients) : Value())
                                             : executor.Compute(Drive(executor, body)).Wait());
    CHECK(NumbersIn(got, std::ssize(expected)) == expected);
  }
}

}  // namespace muster::testing
