#include "muster/executors/support/invocation_key.h"

#include <vector>

#include "muster/executors/internal/calls.h"
#include "muster/executors/internal/computation_traits.h"
#include "muster/executors/support/passes/pass_codec.h"

namespace muster::internal {
namespace {

// Whether the argument holds a function with a seeded op. Federated values hold no functions, and
// the draws of a sequence's seeded ops do not depend on the invocation, so neither is searched.
bool PassesSeededOp(const Value& argument) {
  if (argument.is_computation()) return TraitsOf(argument.computation()).has_seeded_op;
  if (!argument.is_tuple()) return false;
  for (const Value& element : argument.elements()) {
    if (PassesSeededOp(element)) return true;
  }
  return false;
}

}  // namespace

bool BringsOwnKeys(const Value& function) { return IntrinsicUri(function) == kPassUri; }

Digest DigestOfArgument(const Value& argument) {
  if (!argument.is_tuple()) return argument.ComputeDigest();
  std::vector<Digest> elements;
  elements.reserve(argument.elements().size());
  for (const Value& element : argument.elements()) elements.push_back(DigestOfArgument(element));
  return DigestOfTuple(elements);
}

Digest DigestOfTuple(std::span<const Digest> elements) {
  Digester digester(HashFunction::kXxh3);
  digester.AddText("tuple");
  for (const Digest& element : elements) digester.AddDigest(element);
  return digester.Finish();
}

RandomKey InvocationKey(std::optional<uint64_t> seed, uint64_t number, const Computation& function,
                        const std::optional<Value>& argument) {
  const RandomKey key = seed ? RandomKey::FromSeed(*seed, number) : RandomKey::Fresh(number);
  if (!argument) return key;
  const bool matters = seed || TraitsOf(function).has_seeded_op || PassesSeededOp(*argument);
  return matters ? key.WithArguments(DigestOfArgument(*argument)) : key;
}

}  // namespace muster::internal
