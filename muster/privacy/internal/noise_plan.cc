#include "muster/privacy/internal/noise_plan.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "muster/base/status.h"
#include "muster/privacy/accountant.h"
#include "muster/privacy/secure_random.h"

namespace muster::internal {
namespace {

constexpr int64_t kMostClients = int64_t{1} << 31;
// Choosing the matrix takes time in proportion to the rounds.
constexpr int64_t kMostCorrelatedRounds = 100'000;
// Less noise than this is none, so that a shifted sum fits in 128 bits.
constexpr double kLeastMultiplier = 1e-15;
constexpr auto kNoiseScale = static_cast<double>(SecureRandom::kGaussianScale);

absl::StatusOr<ParticipationLimits> LimitsFor(const CorrelatedNoise& given, int64_t clients,
                                              int64_t cohort, int64_t rounds) {
  const ParticipationLimits limits{
      .min_separation = given.min_separation.value_or(clients / cohort),
      .max_participations = given.max_participations.value_or(std::numeric_limits<int64_t>::max())};
  if (std::min(limits.min_separation, rounds) > clients / cohort) {
    return InvalidArgument(clients, " clients cannot fill cohorts of ", cohort,
                           " with a separation of ", limits.min_separation, "; the most is ",
                           clients / cohort);
  }
  const int64_t needed = (cohort * rounds + clients - 1) / clients;
  if (limits.max_participations < needed) {
    return InvalidArgument(clients, " clients cannot fill ", rounds, " cohorts of ", cohort,
                           " with ", limits.max_participations,
                           " participations each; the least is ", needed);
  }
  return limits;
}

// All the rounds of correlated noise are one Gaussian mechanism. This is its sensitivity, in clips.
// A lost round has released one more row of it.
double CorrelatedSensitivity(const NoisePlan& plan, int64_t done, int64_t charged) {
  const auto lost = static_cast<double>(charged - done);
  return std::hypot(plan.matrix.Sensitivity(done, *plan.limits),
                    std::sqrt(lost) * plan.matrix.RowSensitivity(charged, *plan.limits));
}

// What earlier rounds carry into the noise is computed in float64 and rounded to an integer. On two
// populations, that may set each element of each round apart by a few more integers. This is the
// sensitivity which that adds, in standard deviations of the noise.
double RoundingAllowance(const NoisePlan& plan, int64_t rounds) {
  constexpr double kMostIntegers = 4;
  return kMostIntegers / kNoiseScale *
         std::sqrt(static_cast<double>(plan.elements) * static_cast<double>(rounds));
}

absl::StatusOr<double> FindMultiplier(const NoisePlan& plan, double epsilon, int64_t rounds) {
  if (!plan.limits) return NoiseMultiplierFor(epsilon, plan.delta, plan.rate, rounds);
  MUSTER_ASSIGN_OR_RETURN(const double whole, NoiseMultiplierFor(epsilon, plan.delta, 1, 1));
  const double left = 1 / whole - RoundingAllowance(plan, rounds);
  if (left <= 0) return InvalidArgument("no correlated noise keeps epsilon within ", epsilon);
  const double multiplier = plan.matrix.Sensitivity(rounds, *plan.limits) / left;
  return (std::floor(multiplier * 1e4) + 1) / 1e4;
}

// A client's integers are as fine as the noise's, unless the sum of all could then overflow.
void ChooseIntegers(NoisePlan& plan) {
  const double most = 0x1p62 / static_cast<double>(plan.clients);
  plan.bound = most;
  if (plan.noise_multiplier == 0) return;
  // A discrete Gaussian is a continuous one of slightly less variance, rounded at random (Peikert,
  // 2010, theorem 3.1). So with this margin, the account of the continuous one holds for it.
  plan.bound = kNoiseScale / plan.noise_multiplier * (1 - 0x1p-40);
  for (; plan.bound > most; plan.bound /= 2) ++plan.shift;
}

}  // namespace

absl::StatusOr<NoisePlan> NoisePlan::Make(const PrivacyOptions& options,
                                          const PrivateSum::Run& run) {
  const double rate = run.cohort / static_cast<double>(run.clients);
  if (run.clients < 1 || run.clients > kMostClients || !(rate > 0 && rate <= 1) ||
      run.elements < 0) {
    return InvalidArgument("privacy cannot draw ", run.cohort, " of ", run.clients,
                           " clients for a sum of ", run.elements, " elements");
  }
  if (!options.rounds && (options.correlated || !options.noise_multiplier)) {
    return InvalidArgument("privacy needs the number of rounds to ",
                           options.correlated ? "plan correlated noise" : "find the noise for");
  }
  NoisePlan plan{
      .clients = run.clients,
      .elements = run.elements,
      .rate = rate,
      .cohort = run.cohort,
      .delta = options.delta.value_or(std::min(1e-5, 0.1 / static_cast<double>(run.clients)))};
  if (options.correlated) {
    if (*options.rounds > kMostCorrelatedRounds) {
      return InvalidArgument("correlated noise plans for at most ", kMostCorrelatedRounds,
                             " rounds, not ", *options.rounds);
    }
    plan.cohort = std::max(1.0, std::round(plan.cohort));
    MUSTER_ASSIGN_OR_RETURN(
        plan.limits, LimitsFor(*options.correlated, plan.clients, static_cast<int64_t>(plan.cohort),
                               *options.rounds));
    plan.matrix = BufferedToeplitz::Optimized(*options.rounds, *plan.limits);
  }
  if (options.noise_multiplier) {
    plan.noise_multiplier =
        *options.noise_multiplier < kLeastMultiplier ? 0 : *options.noise_multiplier;
  } else {
    MUSTER_ASSIGN_OR_RETURN(plan.noise_multiplier,
                            FindMultiplier(plan, *options.epsilon, *options.rounds));
  }
  ChooseIntegers(plan);
  return plan;
}

double NoisePlan::Epsilon(int64_t done, int64_t charged) const {
  SampledGaussian run{.noise_multiplier = noise_multiplier, .rate = rate, .rounds = charged};
  if (limits && charged > 0) {
    const double deviations = CorrelatedSensitivity(*this, done, charged) / noise_multiplier +
                              RoundingAllowance(*this, charged);
    run = {.noise_multiplier = 1 / deviations, .rate = 1, .rounds = 1};
  }
  return PrivacyEpsilon(run, delta).value_or(std::numeric_limits<double>::infinity());
}

std::string NoisePlan::ToString() const {
  std::string text = Concat("noise multiplier ", noise_multiplier, ", rate ", rate);
  if (!limits) return text;
  text += Concat(", separation ", limits->min_separation);
  if (limits->max_participations < std::numeric_limits<int64_t>::max()) {
    text += Concat(", participations ", limits->max_participations);
  }
  for (const BufferedToeplitz::Buffer& buffer : matrix.buffers) {
    text += Concat(", buffer ", buffer.decay, " ", buffer.scale);
  }
  return text;
}

}  // namespace muster::internal
