// Binds the dataset ops of muster/builder/sequences.h.

#include "muster/builder/sequences.h"

#include <nanobind/stl/optional.h>

#include "lift.h"

namespace muster::python {

void BindSequences(nb::module_& module) {
  using namespace nb::literals;
  module.def("slices", Lift(&Slices), "columns"_a,
             "The sequence of a tensor's rows, or of those of each tensor in a tuple.");
  module.def("count", Lift(&Count), "start"_a, "limit"_a,
             "The sequence of int64 numbers from `start` up to, and not including, `limit`.");
  module.def("map", Lift(&Map), "sequence"_a, "function"_a);
  module.def("filter", Lift(&Filter), "sequence"_a, "predicate"_a);
  module.def("flat_map", Lift(&FlatMap), "sequence"_a, "function"_a,
             "The elements of the sequences that `function` gives, one after another.");
  module.def("batch", Lift(&Batch), "sequence"_a, "size"_a, "drop_remainder"_a = false,
             "Stacks each `size` elements along a new first axis.");
  module.def("unbatch", Lift(&Unbatch), "sequence"_a);
  module.def("take", Lift(&Take), "sequence"_a, "count"_a, "A count of -1 means all.");
  module.def("skip", Lift(&Skip), "sequence"_a, "count"_a, "A count of -1 means all.");
  module.def("repeat", Lift(&Repeat), "sequence"_a, "count"_a, "A count of -1 means for ever.");
  module.def("shuffle", Lift(&Shuffle), "sequence"_a, "buffer_size"_a, "seed"_a = nb::none(),
             "Shuffles within a window. Without a seed, the order follows the invocation's key.");
  module.def("chain", Lift(&Chain), "first"_a, "second"_a);
  module.def("zip", Lift(&Zip), "sequences"_a,
             "A tuple of sequences as a sequence of tuples, as long as the shortest.");
  module.def("reduce", Lift(&Reduce), "sequence"_a, "initial"_a, "step"_a,
             "Replaces the state with step(state, element) for each element, and gives the last.");
}

}  // namespace muster::python
