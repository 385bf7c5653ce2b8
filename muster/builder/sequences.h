// Making, transforming and folding sequences. All but the last three are TensorFlow's dataset ops:
// lazy, and part of the graph around them. Their bodies may read tensors from around them, and
// cannot use federated values or Call. Counts are integer scalars.
#pragma once

#include <cstdint>
#include <optional>

#include "muster/builder/expr.h"

namespace muster {

// The rows of a tensor, or of each tensor in a tuple.
Expr Slices(const Expr& columns);

// The int64 numbers from `start` up to, and not including, `limit`.
Expr Count(const Expr& start, const Expr& limit);

// Each pass calls start() for some tensors, then next(those) for each element until that fails with
// OUT_OF_RANGE, as an iterator's Next does at its end, and then finish(those).
Expr Generate(const Body& start, const Body& next, const Body& finish);

Expr Map(const Expr& sequence, const Body& function);
Expr Filter(const Expr& sequence, const Body& predicate);

// The elements of the sequences that `function` gives, one after another.
Expr FlatMap(const Expr& sequence, const Body& function);

// Stacks each `size` elements along a new first axis. The last batch may be shorter.
Expr Batch(const Expr& sequence, int64_t size, bool drop_remainder = false);
Expr Unbatch(const Expr& sequence);

// A count of -1 means all, or for Repeat, for ever.
Expr Take(const Expr& sequence, const Expr& count);
Expr Skip(const Expr& sequence, const Expr& count);
Expr Repeat(const Expr& sequence, const Expr& count);

// Shuffles within a window of `buffer_size` elements, anew on each repetition. Without a seed, the
// order follows from the random key of the invocation.
Expr Shuffle(const Expr& sequence, int64_t buffer_size, std::optional<int64_t> seed = std::nullopt);

// The elements of `first`, and then those of `second`.
Expr Chain(const Expr& first, const Expr& second);

// A tuple of sequences as a sequence of tuples, as long as the shortest.
Expr Zip(const Expr& sequences);

// Replaces the state, which is tensors, with step(state, element) for each element, and gives the
// last. Sizes that a step changes become unknown; to find them, `step` may be traced more than
// once.
Expr Reduce(const Expr& sequence, const Expr& initial, const Body& step);

// TFF's intrinsics of these names. The executors run them between graphs, so their bodies may use
// Call. The sum needs fully known shapes.
Expr SequenceMap(const Expr& sequence, const Body& function);
Expr SequenceReduce(const Expr& sequence, const Expr& initial, const Body& step);
Expr SequenceSum(const Expr& sequence);

}  // namespace muster
