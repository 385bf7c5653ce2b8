// Operators on values at the server and at the clients. Each calls the TFF intrinsic of the same
// name. Wherever one takes a federated value, it also takes a tuple of them, which it zips.
#pragma once

#include "absl/status/statusor.h"
#include "muster/builder/expr.h"
#include "muster/values/computation.h"

namespace muster {

// T -> T@SERVER or T@CLIENTS.
Expr FederatedValue(const Expr& value, Placement placement);

// ( -> T) -> T@SERVER or {T}@CLIENTS. Each client makes a call of its own.
Expr FederatedEval(const Body& function, Placement placement);

// T@SERVER -> T@CLIENTS.
Expr FederatedBroadcast(const Expr& value);

// <{A}@CLIENTS,{B}@CLIENTS> -> {<A,B>}@CLIENTS, or likewise at the server, for any nesting.
Expr FederatedZip(const Expr& values);

// Applies `function` to each member, at either placement. It may read unplaced expressions from
// around it, but no federated one.
Expr FederatedMap(const Expr& value, const Body& function);

// {T}@CLIENTS -> T@SERVER, leaf by leaf. Shapes must be fully known. The means are of floating or
// complex leaves, and of no clients are NaN. The weight is a real scalar at each client.
Expr FederatedSum(const Expr& value);
Expr FederatedMean(const Expr& value);
Expr FederatedWeightedMean(const Expr& value, const Expr& weight);
Expr FederatedMin(const Expr& value);
Expr FederatedMax(const Expr& value);

// {T}@CLIENTS -> R@SERVER. Folds the members into `zero`, an unplaced U, with accumulate(U, T).
// merge(U, U) joins two such folds, and report(U) gives the R.
Expr FederatedAggregate(const Expr& value, const Expr& zero, const Body& accumulate,
                        const Body& merge, const Body& report);

// Gives each client the sequence of select(source, key) for its keys, an {int32[k]}@CLIENTS.
// `max_key` is an int32@SERVER, and `source` is at the server too.
Expr FederatedSelect(const Expr& keys, const Expr& max_key, const Expr& source, const Body& select);

// These are secret only on sites, and elsewhere give just the protocols' arithmetic. Members are
// integers. The bound is unplaced: one integer, or a tuple of them with the member's structure.
Expr FederatedSecureSum(const Expr& value, const Expr& max_input);
Expr FederatedSecureSumBitwidth(const Expr& value, const Expr& bitwidth);
Expr FederatedSecureModularSum(const Expr& value, const Expr& modulus);
Expr FederatedSecureSelect(const Expr& keys, const Expr& max_key, const Expr& source,
                           const Body& select);

// The same computation with each sum, mean, min and max written as a federated_aggregate, which is
// all that TFF's own worker runs. Fails with INVALID_ARGUMENT if one of them has no type.
absl::StatusOr<Computation> LowerToAggregates(const Computation& computation);

}  // namespace muster
