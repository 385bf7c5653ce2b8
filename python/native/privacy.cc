// The mechanism and the accountant, for muster.privacy.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include "errors.h"
#include "gil.h"
#include "muster/learning/gaussian_privacy.h"
#include "muster/privacy/accountant.h"

namespace muster::python {
namespace {

std::shared_ptr<const PrivacyMechanism> GaussianPrivacy(
    double clip, std::optional<double> noise_multiplier, std::optional<double> delta,
    std::optional<double> epsilon, std::optional<int64_t> rounds,
    std::optional<double> clip_quantile, std::optional<uint64_t> seed, bool correlated,
    std::optional<int64_t> min_separation, std::optional<int64_t> max_participations) {
  PrivacyOptions options{.clip = clip,
                         .clip_quantile = clip_quantile,
                         .noise_multiplier = noise_multiplier,
                         .epsilon = epsilon,
                         .delta = delta,
                         .rounds = rounds,
                         .seed = seed};
  if (correlated) options.correlated = {min_separation, max_participations};
  return Unwrap(MakeGaussianPrivacy(options));
}

double Epsilon(double noise_multiplier, double rate, int64_t rounds, double delta) {
  return RunInterruptibly([&](const CancelToken& /*cancel*/) {
    return PrivacyEpsilon({noise_multiplier, rate, rounds}, delta);
  });
}

double NoiseMultiplier(double epsilon, double rate, int64_t rounds, double delta) {
  return RunInterruptibly([&](const CancelToken& /*cancel*/) {
    return NoiseMultiplierFor(epsilon, delta, rate, rounds);
  });
}

}  // namespace

void BindPrivacy(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<PrivacyMechanism>(module, "PrivacyMechanism")
      .def("__str__", &PrivacyMechanism::Describe);
  module.def("gaussian_privacy", &GaussianPrivacy, "clip"_a, "noise_multiplier"_a.none(),
             "delta"_a.none(), "epsilon"_a.none(), "rounds"_a.none(), "clip_quantile"_a.none(),
             "seed"_a.none(), "correlated"_a = false, "min_separation"_a = nb::none(),
             "max_participations"_a = nb::none());
  module.def("privacy_epsilon", &Epsilon, "noise_multiplier"_a, "rate"_a, "rounds"_a, "delta"_a);
  module.def("privacy_noise_multiplier", &NoiseMultiplier, "epsilon"_a, "rate"_a, "rounds"_a,
             "delta"_a);
}

}  // namespace muster::python
