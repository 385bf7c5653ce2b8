#include "muster/learning/partition.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "muster/base/random_key.h"
#include "muster/base/status.h"
#include "muster/data/support/numbers.h"

namespace muster {
namespace {

using ExamplesByClient = std::vector<std::vector<int64_t>>;

constexpr int64_t kMostPartsAClient = 1 << 16;
// Labels that are measurements fall into so many classes. Whole numbers are measurements too, if
// they have fewer than so many rows each.
constexpr size_t kQuantiles = 10;
constexpr size_t kFewestRowsAClass = 5;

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

// The examples of each label, in their order.
std::vector<std::vector<int64_t>> GroupByLabel(std::span<const int64_t> examples,
                                               std::span<const int32_t> labels) {
  std::map<int32_t, std::vector<int64_t>> by_label;
  for (const int64_t example : examples) by_label[labels[example]].push_back(example);
  std::vector<std::vector<int64_t>> groups;
  for (auto& [label, members] : by_label) groups.push_back(std::move(members));
  return groups;
}

void DealByDirichlet(std::span<const int64_t> examples, double alpha, std::mt19937_64& random,
                     ExamplesByClient& by_client) {
  const std::vector<double> totals = DrawDirichlet(by_client.size(), alpha, random);
  auto next = examples.begin();
  for (size_t client = 0; client < by_client.size(); ++client) {
    const double share = totals[client] / totals.back();
    const auto end = examples.begin() + std::lround(share * static_cast<double>(examples.size()));
    by_client[client].insert(by_client[client].end(), std::exchange(next, end), end);
  }
}

// The clients that hold each class. Classes are drawn without replacement until none is left, so
// the numbers of their holders differ by at most one.
std::vector<std::vector<int64_t>> DrawHolders(int64_t classes, int64_t clients, int64_t each,
                                              std::mt19937_64& random) {
  std::vector<std::vector<int64_t>> holders(classes);
  std::vector<int64_t> undrawn;
  for (int64_t draw = 0; draw < clients * each; ++draw) {
    const int64_t client = draw / each;
    if (undrawn.empty()) {
      undrawn = RandomOrder(classes, random);
      // Draws come from the back, and this client must not draw one of its classes again.
      std::ranges::stable_partition(undrawn, [&](int64_t label) {
        return !holders[label].empty() && holders[label].back() == client;
      });
    }
    holders[undrawn.back()].push_back(client);
    undrawn.pop_back();
  }
  return holders;
}

absl::Status DealByLabels(const std::vector<std::vector<int64_t>>& classes, int64_t each,
                          std::mt19937_64& random, ExamplesByClient& by_client) {
  const int64_t clients = std::ssize(by_client);
  if (each > std::ssize(classes)) {
    return InvalidArgument("a client cannot have ", each, " labels, since there are only ",
                           classes.size());
  }
  if (clients * each < std::ssize(classes)) {
    return InvalidArgument(clients, " clients with ", each, " labels each cannot hold all ",
                           classes.size(), " labels");
  }
  const auto holders = DrawHolders(std::ssize(classes), clients, each, random);
  for (size_t i = 0; i < classes.size(); ++i) DealRuns(classes[i], holders[i], by_client);
  return absl::OkStatus();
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

absl::Status CheckSettings(const Partition& partition) {
  using enum Partition::Kind;
  const Partition::Kind kind = partition.kind;
  if ((kind == kDirichlet || kind == kSizes) &&
      !(partition.alpha >= 1e-9 && partition.alpha <= 1e9)) {
    return InvalidArgument("the alpha of a Dirichlet partition must be from 1e-9 to 1e9, not ",
                           partition.alpha);
  }
  if ((kind == kShards || kind == kLabels) &&
      (partition.count < 1 || partition.count > kMostPartsAClient)) {
    return InvalidArgument("a partition gives a client from 1 to ", kMostPartsAClient,
                           kind == kShards ? " shards" : " labels", ", not ", partition.count);
  }
  return absl::OkStatus();
}

// Gives nothing if the text has none of the forms.
std::optional<Partition> ParseForm(std::string_view text) {
  using enum Partition::Kind;
  if (text == "iid") return Partition{kIid};
  if (text == "shards") return Partition{kShards};
  const size_t colon = text.find(':');
  if (colon == std::string_view::npos) return std::nullopt;
  const std::string_view name = text.substr(0, colon);
  const std::string setting(text.substr(colon + 1));
  if (double alpha = 0;
      (name == "dirichlet" || name == "sizes") && absl::SimpleAtod(setting, &alpha)) {
    return Partition{name == "sizes" ? kSizes : kDirichlet, alpha};
  }
  if (int64_t count = 0;
      (name == "shards" || name == "labels") && absl::SimpleAtoi(setting, &count)) {
    return Partition{.kind = name == "shards" ? kShards : kLabels, .count = count};
  }
  if (name == "column" && !setting.empty()) return Partition{.kind = kColumn, .column = setting};
  return std::nullopt;
}

// One number for each row: its only value, or the position of its one 1.
absl::StatusOr<std::vector<double>> NumberOfEachRow(const Tensor& labels) {
  if (labels.rank() == 0 || !IsPlain(labels.dtype()) || IsComplex(labels.dtype())) {
    return InvalidArgument("the labels are ", labels.TypeString(),
                           ", and not rows of real numbers");
  }
  const internal::Numbers values(labels);
  const int64_t width = labels.shape().AxesFrom(1).ElementCount().value_or(0);
  std::vector<double> numbers(labels.dim(0));
  for (int64_t row = 0; row < labels.dim(0); ++row) {
    if (width == 1) {
      numbers[row] = values[row];
      if (std::isnan(numbers[row])) return InvalidArgument("the label of row ", row, " is NaN");
      continue;
    }
    int64_t set = 0;
    for (int64_t i = 0; i < width; ++i) {
      if (values[row * width + i] == 0) continue;
      ++set;
      numbers[row] = static_cast<double>(i);
    }
    if (set != 1) {
      return InvalidArgument("the labels are ", labels.TypeString(), ", so row ", row, " has ",
                             width, " values, and it is not one-hot");
    }
  }
  return numbers;
}

}  // namespace

absl::StatusOr<Partition> Partition::Parse(std::string_view text) {
  const std::optional<Partition> partition = ParseForm(text);
  if (!partition) {
    return InvalidArgument(
        "the partition must be iid, shards, shards:COUNT, dirichlet:ALPHA, "
        "labels:COUNT, sizes:ALPHA or column:NAME, not ",
        Quote(text));
  }
  MUSTER_RETURN_IF_ERROR(CheckSettings(*partition));
  return *partition;
}

std::string Partition::ToString() const {
  switch (kind) {
    case Kind::kShards:
      return count == Partition().count ? "shards" : Concat("shards:", count);
    case Kind::kDirichlet:
      return Concat("dirichlet:", alpha);
    case Kind::kLabels:
      return Concat("labels:", count);
    case Kind::kSizes:
      return Concat("sizes:", alpha);
    case Kind::kColumn:
      return Concat("column:", column);
    case Kind::kIid:
      break;
  }
  return "iid";
}

absl::StatusOr<ExamplesByClient> DealExamples(std::span<const int32_t> labels, int64_t clients,
                                              const Partition& partition, uint64_t seed) {
  if (clients < 1 || clients > std::ssize(labels)) {
    return InvalidArgument("cannot deal ", labels.size(), " examples out to ", clients, " clients");
  }
  MUSTER_RETURN_IF_ERROR(CheckSettings(partition));
  std::mt19937_64 random = MakeGenerator(seed, Stream::kPartition);
  std::vector<int64_t> examples = RandomOrder(labels.size(), random);
  ExamplesByClient by_client(clients);
  switch (partition.kind) {
    case Partition::Kind::kIid:
      DealRuns(examples, RandomOrder(clients, random), by_client);
      return by_client;
    case Partition::Kind::kColumn:
      by_client = GroupByLabel(examples, labels);
      if (std::ssize(by_client) == clients) return by_client;
      return InvalidArgument("the column ", Quote(partition.column), " gives ", by_client.size(),
                             " clients, and not ", clients);
    case Partition::Kind::kShards:
      if (partition.count > std::max<int64_t>(Partition().count, std::ssize(labels) / clients)) {
        return InvalidArgument("cannot cut ", labels.size(), " examples into ", partition.count,
                               " shards for each of ", clients, " clients");
      }
      std::ranges::stable_sort(examples, {}, [&](int64_t example) { return labels[example]; });
      DealRuns(examples, RandomOrder(partition.count * clients, random), by_client);
      break;
    case Partition::Kind::kDirichlet:
      for (const std::vector<int64_t>& members : GroupByLabel(examples, labels)) {
        DealByDirichlet(members, partition.alpha, random, by_client);
      }
      break;
    case Partition::Kind::kLabels:
      MUSTER_RETURN_IF_ERROR(
          DealByLabels(GroupByLabel(examples, labels), partition.count, random, by_client));
      break;
    case Partition::Kind::kSizes:
      DealByDirichlet(examples, partition.alpha, random, by_client);
      break;
  }
  FillEmptyClients(by_client);
  for (std::vector<int64_t>& own : by_client) ShuffleAll(own, random);
  return by_client;
}

absl::StatusOr<std::vector<int32_t>> ClassesOfLabels(const Tensor& labels) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<double> numbers, NumberOfEachRow(labels));
  std::vector<double> sorted = numbers;
  std::ranges::sort(sorted);
  // The least label of each class.
  std::vector<double> starts;
  std::ranges::unique_copy(sorted, std::back_inserter(starts));
  const bool could_be_classes =
      kFewestRowsAClass * starts.size() <= sorted.size() &&
      std::ranges::all_of(starts, [](double label) { return label == std::trunc(label); });
  const bool is_one_hot = labels.size() > labels.dim(0);
  if (IsFloating(labels.dtype()) && !is_one_hot && starts.size() > kQuantiles &&
      !could_be_classes) {
    starts.clear();
    for (size_t i = 0; i < kQuantiles; ++i)
      starts.push_back(sorted[i * sorted.size() / kQuantiles]);
    starts.erase(std::unique(starts.begin(), starts.end()), starts.end());
  }
  std::vector<int32_t> classes;
  for (const double number : numbers) {
    classes.push_back(
        static_cast<int32_t>(std::ranges::upper_bound(starts, number) - starts.begin() - 1));
  }
  return classes;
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
