// The state in a checkpoint of version 2 is
//
//   <weights,buffers,algorithm,aggregator,history,attachment,client_states,arrivals,privacy,version>
//
// The history of a run on sites has a fourth part, with the sites of each round.
//
// Version 1 has no such number. It is
//
//   <server,losses=float32[round],accuracies=float64[round],dropped=int64,digests=int64[client,2]>
//
// with NaN for a round that was not evaluated, and it may end after the third element. Its `server`
// has the tensors of the weights and then those of the algorithm.
#include "muster/learning/run/saved_run.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "absl/strings/str_split.h"
#include "muster/base/status.h"
#include "muster/learning/round/trees.h"

namespace muster::internal {
namespace {

constexpr int64_t kVersion = 2;
constexpr size_t kParts = 10;

// A figure is stored as the position of its round, that of its name, its kind and its bits.
constexpr int64_t kFigureSize = 4;
// A round is stored as the bits of its seconds, whether it has a hash, and the hash.
constexpr int64_t kRoundSize = 4;
// A device other than the CPU is stored as a figure, whose name is this and the device's.
constexpr std::string_view kDevicePrefix = "device ";

Tensor Table(const std::vector<int64_t>& numbers, int64_t width) {
  return *Tensor::Vector<int64_t>(numbers).Reshaped({std::ssize(numbers) / width, width});
}

Value EncodeHistory(const std::vector<RoundSummary>& history) {
  std::vector<int64_t> rounds;
  std::vector<int64_t> figures;
  std::vector<std::string> names;
  std::vector<std::string> sites;
  for (const RoundSummary& summary : history) {
    sites.push_back(Join(summary.sites, "\n"));
    const Digest hash = summary.weights_hash.value_or(Digest());
    rounds.insert(rounds.end(),
                  {std::bit_cast<int64_t>(summary.seconds), summary.weights_hash ? 1 : 0,
                   std::bit_cast<int64_t>(hash.high), std::bit_cast<int64_t>(hash.low)});
    Figures stored = summary.figures;
    if (summary.device != "cpu") stored.push_back({Concat(kDevicePrefix, summary.device), true});
    for (const Figure& figure : stored) {
      const int64_t name = std::ranges::find(names, figure.name) - names.begin();
      if (name == std::ssize(names)) names.push_back(figure.name);
      const auto* const whole = std::get_if<int64_t>(&figure.value);
      figures.insert(figures.end(),
                     {summary.round - 1, name, static_cast<int64_t>(figure.value.index()),
                      whole != nullptr ? *whole : std::bit_cast<int64_t>(figure.number())});
    }
  }
  std::vector<Value> parts = {Table(rounds, kRoundSize), Table(figures, kFigureSize),
                              Tensor::Vector<std::string>(names)};
  if (!std::ranges::all_of(sites, &std::string::empty)) {
    parts.emplace_back(Tensor::Vector<std::string>(sites));
  }
  return Value::Tuple(std::move(parts));
}

absl::StatusOr<std::vector<RoundSummary>> DecodeHistory(const Value& saved, int64_t rounds) {
  std::vector<Type> types = {Type::Tensor(DType::kInt64, {rounds, kRoundSize}),
                             Type::Tensor(DType::kInt64, {-1, kFigureSize}),
                             Type::Tensor(DType::kString, {-1})};
  const bool has_sites = saved.is_tuple() && saved.elements().size() > types.size();
  if (has_sites) types.push_back(Type::Tensor(DType::kString, {rounds}));
  MUSTER_RETURN_IF_ERROR(saved.CheckType(Type::Tuple(types)));
  std::vector<RoundSummary> history;
  for (int64_t round = 1; round <= rounds; ++round) {
    const int64_t* const row = saved[0].tensor().data<int64_t>() + (round - 1) * kRoundSize;
    history.push_back({round, std::bit_cast<double>(row[0])});
    if (has_sites) {
      const std::string& sites = saved[3].tensor().data<std::string>()[round - 1];
      history.back().sites = absl::StrSplit(sites, '\n', absl::SkipEmpty());
    }
    if (row[1] == 0) continue;
    history.back().weights_hash = {std::bit_cast<uint64_t>(row[2]),
                                   std::bit_cast<uint64_t>(row[3])};
  }
  const std::span<const std::string> names = saved[2].tensor().values<std::string>();
  for (int64_t i = 0; i < saved[1].tensor().dim(0); ++i) {
    const int64_t* const row = saved[1].tensor().data<int64_t>() + i * kFigureSize;
    if (row[0] < 0 || row[0] >= rounds || row[1] < 0 || row[1] >= std::ssize(names)) {
      return absl::DataLossError("the checkpoint's history is damaged");
    }
    Figure figure{names[row[1]], std::bit_cast<double>(row[3])};
    if (figure.name.starts_with(kDevicePrefix) && row[2] == 2) {
      history[row[0]].device = figure.name.substr(kDevicePrefix.size());
      continue;
    }
    if (row[2] == 1) figure.value = row[3];
    if (row[2] == 2) figure.value = figure.number() != 0;
    history[row[0]].figures.push_back(std::move(figure));
  }
  return history;
}

// Muster 0.1 could save a model that is not finite.
bool IsFinite(const Tensor& tensor) {
  return tensor.dtype() != DType::kFloat32 ||
         std::ranges::all_of(tensor.values<float>(), [](float x) { return std::isfinite(x); });
}

absl::StatusOr<SavedRun> FromVersion1(const Checkpoint& checkpoint, const Type& server) {
  const Value& saved = checkpoint.state;
  const std::vector<Tensor> tensors = Flatten(saved[0]);
  if (!std::ranges::all_of(tensors, IsFinite)) {
    return FailedPrecondition("it holds a model that is not finite; delete round ",
                              checkpoint.round, " to go back to the one before");
  }
  if (tensors.size() != server.Leaves().size()) return InvalidArgument("it is of another model");
  const int64_t rounds = std::max<int64_t>(checkpoint.round, 1);
  std::vector<Type> types = {TypeOf(saved[0]), Type::Tensor(DType::kFloat32, {rounds}),
                             Type::Tensor(DType::kFloat64, {rounds}), Type::Tensor(DType::kInt64),
                             Type::Tensor(DType::kInt64, {-1, 2})};
  const bool has_digests = saved.elements().size() > 3;
  types.resize(has_digests ? 5 : 3);
  const Value unnamed = Value::Tuple({saved.elements().begin(), saved.elements().end()});
  MUSTER_RETURN_IF_ERROR(unnamed.CheckType(Type::Tuple(types)));

  SavedRun run{.server = Unflatten(server, tensors)};
  for (int64_t i = 0; i < rounds; ++i) {
    Figures figures = {{"loss", double{saved[1].tensor().data<float>()[i]}}};
    const double accuracy = saved[2].tensor().data<double>()[i];
    if (!std::isnan(accuracy)) figures.push_back({"accuracy", accuracy});
    run.history.push_back({.round = i + 1, .figures = std::move(figures)});
  }
  if (has_digests) {
    run.history.back().figures.push_back({"dropped", saved[3].tensor().scalar<int64_t>()});
    run.attachment = saved[4];
  }
  return run;
}

absl::StatusOr<SavedRun> FromVersion2(const Checkpoint& checkpoint, const Type& server) {
  const Value& saved = checkpoint.state;
  if (*saved.Find("version") != Value(kVersion) || saved.elements().size() != kParts) {
    return FailedPrecondition("it is of version ", Quote(saved.Find("version")->ToString()),
                              ", and this Muster reads versions 1 and 2");
  }
  SavedRun run{.server = Value::Tuple({saved[0], saved[1], saved[2], saved[3]}, server.names()),
               .attachment = saved[5],
               .client_states = saved[6],
               .arrivals = saved[7],
               .privacy = saved[8]};
  MUSTER_ASSIGN_OR_RETURN(run.history,
                          DecodeHistory(saved[4], std::max<int64_t>(checkpoint.round, 0)));
  return run;
}

}  // namespace

Checkpoint ToCheckpoint(const SavedRun& run) {
  const Value& server = run.server;
  return {std::ssize(run.history),
          Value::Tuple({server[0], server[1], server[2], server[3], EncodeHistory(run.history),
                        run.attachment, run.client_states, run.arrivals, run.privacy, kVersion},
                       {"weights", "buffers", "algorithm", "aggregator", "history", "attachment",
                        "client_states", "arrivals", "privacy", "version"})};
}

Value PrivacyStateIn(const Checkpoint& checkpoint) {
  const Value* const state =
      checkpoint.state.is_tuple() ? checkpoint.state.Find("privacy") : nullptr;
  return state != nullptr ? *state : Value();
}

absl::StatusOr<SavedRun> FromCheckpoint(const Checkpoint& checkpoint, const Type& server) {
  const Value& saved = checkpoint.state;
  if (!saved.is_tuple() || saved.elements().size() < 3)
    return InvalidArgument("no trainer made it");
  MUSTER_ASSIGN_OR_RETURN(SavedRun run, saved.Find("version") != nullptr
                                            ? FromVersion2(checkpoint, server)
                                            : FromVersion1(checkpoint, server));
  MUSTER_RETURN_IF_ERROR(Annotate(run.server.CheckType(server), "the checkpoint's model"));
  return run;
}

}  // namespace muster::internal
