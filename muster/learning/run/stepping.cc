// A trainer's round.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "muster/base/status.h"
#include "muster/learning/partition.h"
#include "muster/learning/round/client.h"
#include "muster/learning/round/server.h"
#include "muster/learning/round/trees.h"
#include "muster/learning/run/run_options.h"
#include "muster/learning/run/saved_run.h"
#include "muster/learning/run/streams.h"
#include "muster/learning/run/training_run.h"

namespace muster {
namespace {

using internal::Draw;
using internal::Participant;
using internal::Stream;

// Parts of a round that draw apart from its clients.
enum KeyPart : uint8_t { kServerStep = 1, kBroadcast, kTests };

InvokeOptions ForPart(InvokeOptions options, KeyPart part) {
  options.key = options.key->Derive(part);
  return options;
}

absl::Status CheckRate(std::string_view name, double rate) {
  if (rate >= 0 && std::isfinite(rate)) return absl::OkStatus();
  return InvalidArgument(name, " must be finite and 0 or more, not ", rate);
}

absl::StatusOr<std::vector<int64_t>> CheckedCohort(std::vector<int64_t> cohort, int64_t clients) {
  std::ranges::sort(cohort);
  if (const auto twice = std::ranges::adjacent_find(cohort); twice != cohort.end()) {
    return InvalidArgument("client ", *twice, " is in the cohort twice");
  }
  for (const int64_t client : cohort) {
    if (client < 0 || client >= clients) {
      return InvalidArgument("there is no client ", client, " among the ", clients);
    }
  }
  return cohort;
}

// Whether the weights of a <value,weight> sum to more than zero, if there are any.
bool HasWeight(const Value& weighted) {
  const std::vector<Tensor> weight = internal::Flatten(weighted[1]);
  return weight.empty() || weight[0].rank() > 0 || weight[0].scalar<double>() > 0;
}

Digest HashOf(const Value& server) {
  const bool has_buffers = !internal::Flatten(server[1]).empty();
  return (has_buffers ? Value::Tuple({server[0], server[1]}) : server[0]).ComputeDigest();
}

// The whole, with the tensors of a flat tuple in the places that have their names.
Value WithTensors(const Value& whole, const Value& own) {
  const Type type = internal::TypeOf(whole);
  const std::vector<std::string> names = internal::LeafNames(type);
  std::vector<Tensor> leaves = internal::Flatten(whole);
  size_t next = 0;
  for (size_t i = 0; i < leaves.size() && next < own.elements().size(); ++i) {
    if (names[i] == own.names()[next]) leaves[i] = own[next++].tensor();
  }
  return internal::Unflatten(type, leaves);
}

void Append(Figures& figures, const Figures& more) {
  for (const Figure& figure : more) {
    std::erase_if(figures, [&](const Figure& old) { return old.name == figure.name; });
    figures.push_back(figure);
  }
}

// Those that have had a part in a pass since their passes were counted.
std::vector<std::string> SitesThatTookPart(const SiteClients& sites,
                                           std::span<const int64_t> passes_before) {
  const std::vector<int64_t> passes = sites.count_passes();
  std::vector<std::string> names;
  for (size_t i = 0; i < sites.sites.size(); ++i) {
    if (passes[i] > passes_before[i]) names.push_back(sites.sites[i].name);
  }
  return names;
}

Figures ShareOfDevice(const DeviceUse& before, const DeviceUse& after) {
  const auto on_device = static_cast<double>(after.device_steps - before.device_steps);
  const auto on_cpu = static_cast<double>(after.cpu_steps - before.cpu_steps);
  if (on_device + on_cpu == 0) return {};
  return {{"device_share", on_device / (on_device + on_cpu)}};
}

}  // namespace

// The key is given, and so does not depend on the arguments: no client's data changes another's
// draws.
InvokeOptions Trainer::Impl::InvokeFor(int64_t round, const CancelToken& cancel) const {
  return {.cancel = cancel, .key = RandomKey::FromSeed(options_.seed, round)};
}

absl::StatusOr<Value> Trainer::Impl::RoundInputs(const RoundOptions& options,
                                                 Figures& figures) const {
  const std::vector<double>& given = options.learning_rates;
  if (!given.empty() && given.size() != learning_rates_.size()) {
    return InvalidArgument("there are ", given.size(), " learning rates for ",
                           learning_rates_.size(), " groups of weights");
  }
  MUSTER_ASSIGN_OR_RETURN(const double factor,
                          options_.schedule ? options_.schedule(round() + 1) : 1.0);
  MUSTER_RETURN_IF_ERROR(CheckRate("the schedule's factor", factor));
  if (options_.schedule) figures.push_back({"rate_factor", factor});
  std::vector<Value> inputs;
  for (const double rate : given.empty() ? learning_rates_ : given) {
    MUSTER_RETURN_IF_ERROR(CheckRate("the learning rate", rate));
    inputs.emplace_back(rate * factor);
  }
  const auto seed = static_cast<int64_t>(Draw(options_.seed, Stream::kShuffles, round() + 1));
  inputs.emplace_back(seed);
  return Value::Tuple(std::move(inputs));
}

absl::StatusOr<std::vector<int64_t>> Trainer::Impl::ChooseClients(const RoundOptions& options) {
  const int64_t clients = clients_.size();
  if (options.clients) return CheckedCohort(*options.clients, clients);
  if (!privacy_) {
    return SampleCohort(clients, internal::CohortSize(options_, clients), options_.seed,
                        round() + 1);
  }
  MUSTER_ASSIGN_OR_RETURN(std::vector<int64_t> cohort, privacy_->Charge(round() + 1));
  if (checkpoints_) MUSTER_RETURN_IF_ERROR(checkpoints_->SaveLedger(privacy_->ledger()));
  return CheckedCohort(std::move(cohort), clients);
}

absl::StatusOr<std::vector<Participant>> Trainer::Impl::ChooseCohort(const RoundOptions& options,
                                                                     const Value& model,
                                                                     Outcome& outcome) {
  if (options.clients && (privacy_ || arrivals_)) {
    return InvalidArgument("a cohort cannot be named ",
                           privacy_ ? "under privacy, whose account relies on who is drawn"
                                    : "in asynchronous training, where the clock decides it");
  }
  std::vector<Participant> cohort;
  if (arrivals_) {
    outcome.arrivals = arrivals_;
    double staleness = 0;
    for (const auto& arrival : outcome.arrivals->Advance(round() + 1, model)) {
      cohort.push_back({arrival.client, {}, static_cast<double>(arrival.staleness), arrival.model});
      staleness += static_cast<double>(arrival.staleness);
    }
    Append(outcome.figures, {{"clock", outcome.arrivals->clock()},
                             {"staleness", staleness / static_cast<double>(cohort.size())}});
  } else {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<int64_t> clients, ChooseClients(options));
    for (const int64_t client : clients) cohort.push_back({client});
  }
  for (Participant& participant : cohort) {
    if (!attackers_.empty()) participant.attacks = attackers_[participant.client];
  }
  return cohort;
}

absl::Status Trainer::Impl::UpdateServer(internal::CohortResult result, int64_t cohort,
                                         const InvokeOptions& invoke, Outcome& outcome) {
  outcome.server = server_;
  if (privacy_) {
    MUSTER_ASSIGN_OR_RETURN(Value released, privacy_->Release((*result.totals.Find("sums"))[1]));
    result.totals = internal::WithAggregatorSum(result.totals, std::move(released));
  } else {
    const std::span<const double> tally = result.totals.Find("tally")->tensor().values<double>();
    const double examples = tally[internal::kExamples];
    if (examples == 0 && tally[internal::kDropped] > 0)
      return InvalidArgument(internal::kNoClientIsLeft);
    const Figures figures = {
        {"loss", examples > 0 ? tally[internal::kLossSum] / examples : std::nan("")},
        {"dropped", static_cast<int64_t>(tally[internal::kDropped])},
        {"bytes_down", cohort * round_->bytes_down},
        {"bytes_up", static_cast<int64_t>(std::ceil(tally[internal::kBytes]))}};
    outcome.figures.insert(outcome.figures.begin(), figures.begin(), figures.end());
    const bool has_update = HasWeight(*result.totals.Find("own")) &&
                            !result.aggregated.elements().empty() && HasWeight(result.aggregated);
    if (!has_update) return absl::OkStatus();
  }
  std::vector<Value> argument = {server_, {}, {}, static_cast<double>(clients_.size())};
  argument[1] = std::move(result.totals);
  argument[2] = std::move(result.aggregated);
  MUSTER_ASSIGN_OR_RETURN(const Value next,
                          context_.Invoke(round_->update, Value::Tuple(std::move(argument)),
                                          ForPart(invoke, kServerStep)));
  outcome.server = next[0];
  for (size_t i = 0; i < next[1].elements().size(); ++i) {
    outcome.figures.push_back(
        {std::string(next[1].names()[i]), next[1][i].tensor().scalar<double>()});
  }
  return absl::OkStatus();
}

absl::StatusOr<Trainer::Impl::Outcome> Trainer::Impl::Train(const RoundOptions& options) {
  MUSTER_RETURN_IF_ERROR(options.cancel.status());
  const int64_t number = round() + 1;
  const InvokeOptions invoke = InvokeFor(number, options.cancel);
  Outcome outcome;
  MUSTER_ASSIGN_OR_RETURN(const Value inputs, RoundInputs(options, outcome.figures));
  MUSTER_ASSIGN_OR_RETURN(const Value model,
                          context_.Invoke(round_->broadcast, server_, ForPart(invoke, kBroadcast)));
  MUSTER_ASSIGN_OR_RETURN(std::vector<Participant> cohort, ChooseCohort(options, model, outcome));

  const int64_t invited = std::ssize(cohort);
  const std::vector<int64_t> passes = sites_ ? sites_->count_passes() : std::vector<int64_t>();
  if (options_.dropout_rate > 0) {
    const auto drops_out = [&](const Participant& participant) {
      const uint64_t bits = Draw(options_.seed, Stream::kDropouts, number, participant.client);
      return internal::AsShare(bits) < options_.dropout_rate;
    };
    const auto absent = static_cast<int64_t>(std::erase_if(cohort, drops_out));
    if (!privacy_) outcome.figures.push_back({"absent", absent});
  }
  MUSTER_ASSIGN_OR_RETURN(
      internal::CohortResult result,
      internal::TrainCohort({context_, *round_, clients_, *states_, options_.cohort_memory, model,
                             inputs, model_.tensors.frozen, invoke},
                            cohort));
  if (sites_) {
    outcome.sites = SitesThatTookPart(*sites_, passes);
    Append(outcome.figures, {{"absent", invited - std::ssize(outcome.sites)}});
  }
  MUSTER_RETURN_IF_ERROR(UpdateServer(std::move(result), invited, invoke, outcome));
  return outcome;
}

absl::StatusOr<RoundSummary> Trainer::Impl::Step(const RoundOptions& options) {
  if (!options_.checkpoint.empty() && !checkpoints_) {
    return FailedPrecondition(
        "the trainer was closed, or another has taken over its checkpoints in ",
        Quote(options_.checkpoint));
  }
  const auto start = std::chrono::steady_clock::now();
  const int64_t number = round() + 1;
  states_->Abandon();
  const DeviceUse before = context_.device_use();
  absl::StatusOr<Outcome> outcome = Train(options);
  MUSTER_RETURN_IF_ERROR(Annotate(outcome.status(), "round ", number));
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

  const DeviceUse after = context_.device_use();
  // Under privacy even the absence of steps would tell of the cohort.
  if (!privacy_) Append(outcome->figures, ShareOfDevice(before, after));
  if (privacy_) Append(outcome->figures, privacy_->Commit());
  states_->Commit();
  server_ = std::move(outcome->server);
  arrivals_ = std::move(outcome->arrivals);
  history_.push_back({number, time.count(), HashOf(server_), std::move(outcome->figures)});
  history_.back().sites = std::move(outcome->sites);
  history_.back().device = after.device;

  const bool scheduled = options_.eval_every > 0 && number % options_.eval_every == 0;
  const bool due = options.evaluate.value_or(scheduled || finished());
  const absl::Status tested = due ? TestLastRound(options.cancel) : absl::OkStatus();
  MUSTER_RETURN_IF_ERROR(Save());
  MUSTER_RETURN_IF_ERROR(Annotate(tested, "testing round ", number));
  return history_.back();
}

absl::Status Trainer::Impl::TestLastRound(const CancelToken& cancel) try {
  Figures& figures = history_.back().figures;
  if (!options_.test.empty() && !FindFigure(figures, "test_loss")) {
    MUSTER_ASSIGN_OR_RETURN(Figures means, Evaluate(options_.test, cancel));
    means.front().name = "test_loss";
    Append(figures, means);
  }
  if (TestsAtSites() && !FindFigure(figures, "test_loss")) {
    MUSTER_ASSIGN_OR_RETURN(
        Figures means, evaluator_->EvaluateAtSites(tensors(), *sites_,
                                                   ForPart(InvokeFor(round(), cancel), kTests)));
    if (!means.empty()) means.front().name = "test_loss";
    Append(figures, means);
  }
  if (!options_.client_tests.empty() && !FindFigure(figures, "client_loss_mean")) {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<Figures> each,
                            EvaluateClients(options_.client_tests, cancel));
    Append(figures, evaluator_->Spread(each));
  }
  return absl::OkStatus();
} catch (...) {
  // The round is whole, and must be saved even if a loader of test data throws.
  return StatusFromCurrentException();
}

absl::Status Trainer::Impl::Save() {
  if (!checkpoints_) return absl::OkStatus();
  internal::SavedRun run{server_, history_, attachment_};
  if (!states_->empty()) {
    MUSTER_ASSIGN_OR_RETURN(run.client_states, states_->Sync());
  }
  if (arrivals_) run.arrivals = arrivals_->ToValue();
  if (privacy_) run.privacy = privacy_->state();
  MUSTER_RETURN_IF_ERROR(checkpoints_->Save(internal::ToCheckpoint(run)));
  states_->OnSaved();
  return absl::OkStatus();
}

bool Trainer::Impl::finished() const {
  if (privacy_ && privacy_->exhausted()) return true;
  return options_.target && !history_.empty() && options_.target->IsReachedBy(history_.back());
}

absl::StatusOr<ModelTensors> Trainer::Impl::TensorsOf(int64_t client) const {
  MUSTER_RETURN_IF_ERROR(CheckedCohort({client}, clients_.size()).status());
  if (!layout_.has_local_layers()) return tensors();
  MUSTER_ASSIGN_OR_RETURN(const Value state, states_->Get(client));
  return ModelTensors{WithTensors(server_[0], *state.Find("weights")),
                      WithTensors(server_[1], *state.Find("buffers")), model_.tensors.frozen};
}

absl::StatusOr<Figures> Trainer::Impl::Evaluate(std::span<const ClientData> parts,
                                                const CancelToken& cancel) const {
  if (!evaluator_) return FailedPrecondition("the model has no computation to evaluate it");
  if (layout_.has_local_layers()) {
    return FailedPrecondition(
        "with local layers there is no one model to test; test each client's");
  }
  return evaluator_->Evaluate(tensors(), parts, ForPart(InvokeFor(round(), cancel), kTests));
}

absl::StatusOr<std::vector<Figures>> Trainer::Impl::EvaluateClients(
    std::span<const ClientData> data, const CancelToken& cancel) const {
  if (!evaluator_) return FailedPrecondition("the model has no computation to evaluate it");
  if (std::ssize(data) != clients_.size()) {
    return InvalidArgument("there are ", data.size(), " test sets for ", clients_.size(),
                           " clients");
  }
  return evaluator_->EvaluateEach([&](int64_t client) { return TensorsOf(client); }, data,
                                  ForPart(InvokeFor(round(), cancel), kTests));
}

}  // namespace muster
