// The built-in aggregators, for muster.aggregators.
#include "muster/learning/aggregators.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include "errors.h"

namespace muster::python {

void BindAggregators(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<Aggregator>(module, "Aggregator").def("__str__", &Aggregator::Describe);
  module.def("mean_aggregator", &MakeMean, "weighted"_a);
  module.def("median_aggregator", &MakeMedian);
  module.def(
      "trimmed_mean_aggregator", [](double share) { return Unwrap(MakeTrimmedMean(share)); },
      "share"_a);
  module.def(
      "krum_aggregator",
      [](std::optional<int64_t> attackers, int64_t selected) {
        return Unwrap(MakeKrum({attackers, selected}));
      },
      "attackers"_a.none(), "selected"_a);
  module.def(
      "clipped_aggregator",
      [](double norm, std::optional<double> quantile, double rate, SharedAggregator inner) {
        return Unwrap(MakeClipped({norm, quantile, rate}, std::move(inner)));
      },
      "norm"_a, "quantile"_a.none(), "rate"_a, "inner"_a);
  module.def(
      "quantized_aggregator",
      [](int64_t bits, SharedAggregator inner) {
        return Unwrap(MakeQuantized(bits, std::move(inner)));
      },
      "bits"_a, "inner"_a);
  module.def(
      "top_k_aggregator",
      [](double share, SharedAggregator inner) {
        return Unwrap(MakeTopK(share, std::move(inner)));
      },
      "share"_a, "inner"_a);
}

}  // namespace muster::python
