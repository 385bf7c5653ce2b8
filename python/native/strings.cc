// Binds muster/builder/strings.h, for `muster.ops`.

#include "muster/builder/strings.h"

#include <nanobind/stl/string_view.h>

#include "lift.h"

namespace muster::python {

void BindStrings(nb::module_& module) {
  using namespace nb::literals;
  module.def("as_string", Lift(&AsString), "x"_a, "precision"_a = 6);
  module.def("string_to_number", Lift(&StringToNumber), "text"_a, "dtype"_a = "float32");
  module.def("string_length", Lift(&StringLength), "text"_a, "In characters of UTF-8.");
  module.def("string_lower", Lift(&StringLower), "text"_a);
  module.def("string_upper", Lift(&StringUpper), "text"_a);
  module.def("string_strip", Lift(&StringStrip), "text"_a);
  module.def("substring", Lift(&Substring), "text"_a, "start"_a, "length"_a);
  module.def("string_join", Lift(&StringJoin), "parts"_a, "separator"_a = "",
             "Joins the parts element by element.");
  module.def("reduce_join", Lift(&ReduceJoin), "text"_a, "axis"_a = -1, "separator"_a = "",
             "Joins the strings along one axis.");
  module.def("string_split", Lift(&StringSplit), "text"_a, "separator"_a = "",
             "The pieces lie along a new last axis, which empty strings fill up.");
  module.def("regex_replace", Lift(&RegexReplace), "text"_a, "pattern"_a, "rewrite"_a,
             "The pattern has RE2's syntax.");
  module.def("regex_full_match", Lift(&RegexFullMatch), "text"_a, "pattern"_a);
  module.def("string_to_hash_bucket", Lift(&StringToHashBucket), "text"_a, "buckets"_a);
}

}  // namespace muster::python
