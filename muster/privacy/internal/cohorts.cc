#include "muster/privacy/internal/cohorts.h"

#include <algorithm>
#include <utility>

namespace muster::internal {
namespace {

constexpr int64_t kLastRound = 0;
constexpr int64_t kParticipations = 1;
constexpr int64_t kColumns = 2;

bool MayTakePart(const ParticipationLimits& limits, int64_t round, const int64_t* row) {
  if (row[kParticipations] == 0) return true;
  return row[kParticipations] < limits.max_participations &&
         row[kLastRound] <= round - limits.min_separation;
}

}  // namespace

Shape TurnsShape(const NoisePlan& plan) { return {plan.limits ? plan.clients : 0, kColumns}; }

std::vector<int64_t> DrawCohort(const NoisePlan& plan, int64_t round, const Tensor& turns,
                                SecureRandom& random) {
  std::vector<int64_t> cohort;
  if (!plan.limits) {
    for (int64_t client = 0; client < plan.clients; ++client) {
      if (random.Bernoulli(plan.rate)) cohort.push_back(client);
    }
    return cohort;
  }
  for (int64_t client = 0; client < plan.clients; ++client) {
    if (MayTakePart(*plan.limits, round, turns.data<int64_t>() + client * kColumns)) {
      cohort.push_back(client);
    }
  }
  const size_t size = std::min(cohort.size(), static_cast<size_t>(plan.cohort));
  for (size_t i = 0; i < size; ++i) {
    std::swap(cohort[i], cohort[i + random.Below(cohort.size() - i)]);
  }
  cohort.resize(size);
  std::ranges::sort(cohort);
  return cohort;
}

void RecordTurns(int64_t round, std::span<const int64_t> cohort, Tensor& turns) {
  if (turns.size() == 0) return;
  turns.MakeUnique();
  for (const int64_t client : cohort) {
    int64_t* const row = turns.mutable_data<int64_t>() + client * kColumns;
    row[kLastRound] = round;
    ++row[kParticipations];
  }
}

}  // namespace muster::internal
