#include "muster/sites/policy/noise.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <vector>

#include "muster/base/status.h"
#include "muster/privacy/accountant.h"
#include "muster/privacy/private_sum.h"
#include "muster/serialization/file.h"
#include "muster/sites/policy/stored_value.h"
#include "muster/sites/policy/tensors.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

constexpr int64_t kLedgerVersion = 1;
constexpr std::string_view kLedgerType = "<version=int64,spent=float64>";

// The driver's function may turn any change of the data into the opposite vector, so two results
// can be two clips apart.
constexpr double kSensitivity = 2;

// The square of a pass's sensitivity, in standard deviations of its noise. Gaussian mechanisms
// compose exactly to one whose figure is the sum of theirs (Dong, Roth and Su, 2022).
double CostOfPass(const SiteNoise& noise) {
  const double deviations = kSensitivity / noise.noise_multiplier;
  return deviations * deviations;
}

double EpsilonOf(double cost, double delta) {
  if (cost == 0) return 0;
  return PrivacyEpsilon({.noise_multiplier = 1 / std::sqrt(cost)}, delta)
      .value_or(std::numeric_limits<double>::infinity());
}

PrivacyOptions OptionsOf(const SiteNoise& noise) {
  return {.clip = noise.clip, .noise_multiplier = noise.noise_multiplier, .delta = noise.delta};
}

template <typename T>
double Widened(T number) {
  if constexpr (kIsNarrowFloat<T>) {
    return static_cast<float>(number);
  } else {
    return static_cast<double>(number);
  }
}

template <typename T>
T Nearest(double number) {
  if constexpr (kIsNarrowFloat<T>) {
    return T(Nearest<float>(number));
  } else {
    using Limits = std::numeric_limits<T>;
    if (number <= static_cast<double>(Limits::lowest())) return Limits::lowest();
    if (number >= static_cast<double>(Limits::max())) return Limits::max();
    return static_cast<T>(Limits::is_integer ? std::round(number) : number);
  }
}

absl::StatusOr<std::vector<double>> AsVector(const Value& tensors) {
  std::vector<double> vector;
  for (const Tensor& tensor : TensorsIn(tensors)) {
    MUSTER_RETURN_IF_ERROR(Dispatch(kReals, tensor.dtype(), [&]<typename T>() {
      for (const T number : tensor.values<T>()) vector.push_back(Widened(number));
    }));
  }
  return vector;
}

// Takes the numbers for a nest like `tensors` from the front of `numbers`, and scales them.
absl::StatusOr<Value> FromVector(const Value& tensors, std::span<const double>& numbers,
                                 double scale) {
  if (tensors.is_tensor()) {
    Tensor tensor = Tensor::Like(tensors.tensor());
    MUSTER_RETURN_IF_ERROR(Dispatch(kReals, tensor.dtype(), [&]<typename T>() {
      std::ranges::transform(numbers.first(tensor.size()), tensor.mutable_data<T>(),
                             [&](double number) { return Nearest<T>(number * scale); });
    }));
    numbers = numbers.subspan(tensor.size());
    return tensor;
  }
  std::vector<Value> elements;
  for (const Value& element : tensors.elements()) {
    MUSTER_ASSIGN_OR_RETURN(elements.emplace_back(), FromVector(element, numbers, scale));
  }
  return Value::Tuple(std::move(elements), tensors.names());
}

// The vector as integers, in which `clip` becomes `bound`. Their norm is at most `bound`.
absl::StatusOr<Tensor> ClippedIntegers(const std::vector<double>& vector, double clip,
                                       double bound) {
  MUSTER_ASSIGN_OR_RETURN(Tensor integers, Tensor::Zeros(DType::kInt64, {std::ssize(vector)}));
  double squares = 0;
  for (const double number : vector) squares += number * number;
  if (!std::isfinite(squares)) return integers;
  // The margin covers the rounding of the norm and of the products. Then the conversion rounds
  // towards zero, which never raises a norm.
  const double margin = 1 - static_cast<double>(vector.size() + 16) * 0x1p-52;
  const double scale = bound * margin / std::max(std::sqrt(squares), clip);
  std::ranges::transform(vector, integers.mutable_data<int64_t>(),
                         [&](double number) { return static_cast<int64_t>(number * scale); });
  return integers;
}

}  // namespace

absl::Status CheckNoise(const SiteNoise& noise) {
  PrivacyOptions options = OptionsOf(noise);
  options.epsilon = noise.epsilon;
  MUSTER_RETURN_IF_ERROR(options.Validate());
  if (EpsilonOf(CostOfPass(noise), noise.delta) <= noise.epsilon) return absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(const double least, NoiseMultiplierFor(noise.epsilon, noise.delta, 1, 1));
  return InvalidArgument("a budget of epsilon ", noise.epsilon,
                         " allows no pass with a noise_multiplier of ", noise.noise_multiplier,
                         "; for N passes it must be ", kSensitivity * least,
                         " times the square root of N");
}

absl::StatusOr<Value> ClipAndAddNoise(const SiteNoise& noise, const Value& tensors) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<double> vector, AsVector(tensors));
  // A sum over one client, for its exact integer noise. PrivacyLedger keeps the account.
  MUSTER_ASSIGN_OR_RETURN(
      PrivateSum sum,
      PrivateSum::Open(OptionsOf(noise),
                       {.clients = 1, .cohort = 1, .elements = std::ssize(vector)}));
  MUSTER_RETURN_IF_ERROR(sum.Charge().status());
  MUSTER_ASSIGN_OR_RETURN(const Tensor integers, ClippedIntegers(vector, noise.clip, sum.bound()));
  MUSTER_ASSIGN_OR_RETURN(const Value noisy, sum.Release(integers));
  std::span<const double> in_clips = noisy.tensor().values<double>();
  return FromVector(tensors, in_clips, noise.clip);
}

absl::StatusOr<PrivacyLedger> PrivacyLedger::Open(const std::filesystem::path& state_folder,
                                                  const SiteNoise& noise) {
  PrivacyLedger ledger(state_folder / "privacy", noise);
  MUSTER_ASSIGN_OR_RETURN(const std::optional<Value> stored,
                          LoadStoredValue(ledger.path_, kLedgerVersion, kLedgerType));
  if (stored) ledger.spent_ = (*stored)[1].tensor().scalar<double>();
  if (ledger.spent_ >= 0) return ledger;
  return Error(absl::StatusCode::kDataLoss, Quote(ledger.path_.string()), " is damaged");
}

double PrivacyLedger::epsilon() const { return EpsilonOf(spent_, noise_.delta); }

bool PrivacyLedger::exhausted() const {
  return EpsilonOf(spent_ + CostOfPass(noise_), noise_.delta) > noise_.epsilon;
}

absl::Status PrivacyLedger::Charge() {
  spent_ += CostOfPass(noise_);
  return SaveValue(path_, Value::Tuple({kLedgerVersion, spent_}, {"version", "spent"}));
}

}  // namespace muster::internal
