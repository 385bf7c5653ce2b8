#include "muster/learning/partition.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <random>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "muster/base/random_key.h"
#include "muster/base/status.h"

namespace muster {
namespace {

using ExamplesByClient = std::vector<std::vector<int64_t>>;

// Streams of their own, apart from each other and from those of the invocations.
enum class Stream : uint8_t { kPartition = 1, kCohort = 2, kHoldOut = 3 };

std::mt19937_64 MakeGenerator(uint64_t seed, Stream stream, int64_t round = 0) {
  return std::mt19937_64(RandomKey::FromSeed(seed, ~uint64_t{0})
                             .Derive(static_cast<uint64_t>(stream))
                             .Derive(round)
                             .low);
}

// Unlike std::shuffle, this gives the same order with every standard library.
void ShuffleAll(std::vector<int64_t>& items, std::mt19937_64& random) {
  for (size_t left = items.size(); left > 1; --left)
    std::swap(items[left - 1], items[random() % left]);
}

std::vector<int64_t> RandomOrder(size_t count, std::mt19937_64& random) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  ShuffleAll(order, random);
  return order;
}

// Cuts the examples into runs of equal length, and gives each run to its owner.
void DealRuns(std::span<const int64_t> examples, std::span<const int64_t> owners,
              ExamplesByClient& by_client) {
  for (size_t run = 0; run < owners.size(); ++run) {
    const auto edge = [&](size_t at) {
      return examples.begin() + at * examples.size() / owners.size();
    };
    std::vector<int64_t>& own = by_client[owners[run] % by_client.size()];
    own.insert(own.end(), edge(run), edge(run + 1));
  }
}

// The running totals of weights that are proportional to a draw from the distribution. A small
// alpha gives gamma variates that underflow, so they are drawn as logarithms, scaled by alpha.
std::vector<double> DrawDirichlet(size_t count, double alpha, std::mt19937_64& random) {
  std::gamma_distribution<double> gamma(alpha + 1);
  std::exponential_distribution<double> exponential;
  std::vector<double> weights(count);
  for (double& weight : weights) {
    weight = alpha * std::log(gamma(random));
    weight -= exponential(random);
  }
  const double greatest = std::ranges::max(weights);
  for (double& weight : weights) weight = std::exp((weight - greatest) / alpha);
  std::partial_sum(weights.begin(), weights.end(), weights.begin());
  return weights;
}

void DealByDirichlet(std::span<const int64_t> examples, std::span<const int32_t> labels,
                     double alpha, std::mt19937_64& random, ExamplesByClient& by_client) {
  std::map<int32_t, std::vector<int64_t>> classes;
  for (const int64_t example : examples) classes[labels[example]].push_back(example);
  for (const auto& [label, members] : classes) {
    const std::vector<double> totals = DrawDirichlet(by_client.size(), alpha, random);
    auto next = members.begin();
    for (size_t client = 0; client < by_client.size(); ++client) {
      const double share = totals[client] / totals.back();
      const auto end = members.begin() + std::lround(share * static_cast<double>(members.size()));
      by_client[client].insert(by_client[client].end(), std::exchange(next, end), end);
    }
  }
}

// Each client that has no example takes one from the client that has most.
void FillEmptyClients(ExamplesByClient& by_client) {
  std::set<std::pair<size_t, size_t>> by_size;
  for (size_t client = 0; client < by_client.size(); ++client)
    by_size.emplace(by_client[client].size(), client);
  for (std::vector<int64_t>& own : by_client) {
    if (!own.empty()) continue;
    const auto [size, giver] = by_size.extract(std::prev(by_size.end())).value();
    own.push_back(by_client[giver].back());
    by_client[giver].pop_back();
    by_size.emplace(size - 1, giver);
  }
}

// How many examples of each class are for testing. Fractions carry over from class to class.
std::map<int32_t, int64_t> TestQuotas(std::span<const int32_t> labels, double share) {
  std::map<int32_t, int64_t> quotas;
  for (const int32_t label : labels) ++quotas[label];
  int64_t seen = 0;
  int64_t given = 0;
  for (auto& [label, count] : quotas) {
    seen += count;
    const int64_t due = std::llround(share * static_cast<double>(seen));
    count = std::min(std::max<int64_t>(due, share > 0 ? 1 : 0) - given, count - 1);
    given += count;
  }
  return quotas;
}

absl::Status CheckAlpha(double alpha) {
  if (alpha >= 1e-9 && alpha <= 1e9) return absl::OkStatus();
  return InvalidArgument("the alpha of a Dirichlet partition must be from 1e-9 to 1e9, not ",
                         alpha);
}

}  // namespace

absl::StatusOr<Partition> Partition::Parse(std::string_view text) {
  constexpr std::string_view kPrefix = "dirichlet:";
  if (text == "iid") return Partition{Kind::kIid};
  if (text == "shards") return Partition{Kind::kShards};
  double alpha = 0;
  if (!text.starts_with(kPrefix) ||
      !absl::SimpleAtod(ToAbsl(text.substr(kPrefix.size())), &alpha)) {
    return InvalidArgument("the partition must be iid, shards or dirichlet:ALPHA, not ",
                           Quote(text));
  }
  MUSTER_RETURN_IF_ERROR(CheckAlpha(alpha));
  return Partition{Kind::kDirichlet, alpha};
}

std::string Partition::ToString() const {
  if (kind == Kind::kDirichlet) return Concat("dirichlet:", alpha);
  return kind == Kind::kIid ? "iid" : "shards";
}

absl::StatusOr<ExamplesByClient> DealExamples(std::span<const int32_t> labels, int64_t clients,
                                              const Partition& partition, uint64_t seed) {
  if (clients < 1 || clients > std::ssize(labels)) {
    return InvalidArgument("cannot deal ", labels.size(), " examples out to ", clients, " clients");
  }
  std::mt19937_64 random = MakeGenerator(seed, Stream::kPartition);
  std::vector<int64_t> examples = RandomOrder(labels.size(), random);
  ExamplesByClient by_client(clients);
  switch (partition.kind) {
    case Partition::Kind::kIid:
      DealRuns(examples, RandomOrder(clients, random), by_client);
      return by_client;
    case Partition::Kind::kShards:
      std::ranges::stable_sort(examples, {}, [&](int64_t example) { return labels[example]; });
      DealRuns(examples, RandomOrder(2 * clients, random), by_client);
      break;
    case Partition::Kind::kDirichlet:
      MUSTER_RETURN_IF_ERROR(CheckAlpha(partition.alpha));
      DealByDirichlet(examples, labels, partition.alpha, random, by_client);
      break;
  }
  FillEmptyClients(by_client);
  for (std::vector<int64_t>& own : by_client) ShuffleAll(own, random);
  return by_client;
}

absl::StatusOr<HeldOut> HoldOutExamples(std::span<const int32_t> labels,
                                        std::span<const int32_t> owners, double share,
                                        uint64_t seed) {
  if (!(share >= 0 && share < 1)) {
    return InvalidArgument("the test share must be at least 0 and below 1, not ", share);
  }
  if (!owners.empty() && owners.size() != labels.size()) {
    return InvalidArgument(labels.size(), " examples cannot have ", owners.size(), " owners");
  }
  std::mt19937_64 random = MakeGenerator(seed, Stream::kHoldOut);
  std::map<int32_t, int64_t> quotas = TestQuotas(labels, share);
  int64_t wanted = 0;
  for (const auto& [label, quota] : quotas) wanted += quota;
  std::map<int32_t, int64_t> owned;
  for (const int32_t owner : owners) ++owned[owner];

  HeldOut parts;
  for (const int64_t example : RandomOrder(labels.size(), random)) {
    int64_t& quota = quotas[labels[example]];
    const bool is_test = quota > 0 && (owners.empty() || owned[owners[example]]-- > 1);
    if (is_test) --quota;
    std::vector<int64_t>& part = is_test ? parts.test : parts.train;
    part.push_back(example);
  }
  // If most clients have a single example, letting each keep one leaves too few to test on.
  if (2 * std::ssize(parts.test) < wanted) return HoldOutExamples(labels, {}, share, seed);
  return parts;
}

absl::StatusOr<std::vector<int64_t>> SampleCohort(int64_t clients, int64_t cohort, uint64_t seed,
                                                  int64_t round) {
  if (cohort < 1) return InvalidArgument("the cohort must be at least 1, not ", cohort);
  if (cohort > clients) {
    return InvalidArgument("the cohort of ", cohort, " is larger than the population of ", clients,
                           " clients");
  }
  // Floyd's algorithm, whose cost does not grow with the population.
  std::mt19937_64 random = MakeGenerator(seed, Stream::kCohort, round);
  absl::flat_hash_set<int64_t> chosen(cohort);
  for (int64_t last = clients - cohort; last < clients; ++last) {
    if (!chosen.insert(static_cast<int64_t>(random() % (last + 1))).second) chosen.insert(last);
  }
  std::vector<int64_t> sorted(chosen.begin(), chosen.end());
  std::ranges::sort(sorted);
  return sorted;
}

}  // namespace muster
