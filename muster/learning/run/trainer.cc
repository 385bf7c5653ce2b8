#include "muster/learning/trainer.h"

#include <utility>

#include "muster/base/status.h"
#include "muster/learning/run/run_options.h"
#include "muster/learning/run/training_run.h"

namespace muster {
namespace {

// Hooks, loaders and schedules are the user's code, and may throw.
template <typename Function>
auto Catching(Function function) -> decltype(function()) {
  try {
    return function();
  } catch (...) {
    return StatusFromCurrentException();
  }
}

}  // namespace

absl::StatusOr<Trainer> Trainer::Create(Model model, std::vector<ClientData> clients,
                                        TrainerOptions options, Context context) {
  auto impl = std::make_unique<Impl>(std::move(model), std::move(options), std::move(context));
  MUSTER_RETURN_IF_ERROR(Catching([&] { return impl->Start(std::move(clients)); }));
  return Trainer(std::move(impl));
}

absl::StatusOr<Trainer> Trainer::Create(Model model, SiteClients sites, TrainerOptions options) {
  MUSTER_RETURN_IF_ERROR(internal::CheckSuitsSites(options));
  if (!sites.factory || !sites.train || !sites.count_passes) {
    return InvalidArgument("the sites must come from AgreeOnBatches");
  }
  if (!model.batch.IsAssignableFrom(sites.batch)) {
    return InvalidArgument("the sites agreed on batches of ", sites.batch, ", and the model takes ",
                           model.batch);
  }
  std::vector<ClientData> clients;
  std::vector<std::string> names;
  for (const SiteClients::Site& site : sites.sites) {
    const auto refer = std::bind_front(sites.train, site.name, options.batch_size);
    clients.push_back({.reference = refer, .rows = site.rows, .name = site.name});
    names.push_back(site.name);
  }
  const Value request(sites.train("", options.batch_size).uri);
  options.checkpoint_settings.insert(
      options.checkpoint_settings.begin(),
      {{"sites", Join(names, ", ")}, {"columns-and-encoding", request.ComputeDigest().ToString()}});
  options.privacy = sites.privacy;
  if (!options.test.empty()) sites.test = nullptr;
  Context context(sites.factory);
  auto impl = std::make_unique<Impl>(std::move(model), std::move(options), std::move(context),
                                     std::move(sites));
  MUSTER_RETURN_IF_ERROR(Catching([&] { return impl->Start(std::move(clients)); }));
  return Trainer(std::move(impl));
}

Trainer::Trainer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

absl::StatusOr<RoundSummary> Trainer::Step(const RoundOptions& options) {
  return Catching([&] { return impl_->Step(options); });
}

absl::Status Trainer::Run(int64_t rounds, const std::function<void(const RoundSummary&)>& on_round,
                          const CancelToken& cancel) {
  if (rounds < 1) return InvalidArgument("the number of rounds must be at least 1, not ", rounds);
  if (round() > rounds) {
    return FailedPrecondition("the run is at round ", round(), ", beyond the ", rounds,
                              " rounds asked for");
  }
  while (round() < rounds && !finished()) {
    RoundOptions options{.cancel = cancel};
    if (round() + 1 == rounds) options.evaluate = true;
    MUSTER_ASSIGN_OR_RETURN(const RoundSummary summary, Step(options));
    if (on_round) on_round(summary);
  }
  // The last round may be from a checkpoint of a longer run, which had no reason to test it.
  return round() > 0 ? impl_->TestLastRound(cancel) : absl::OkStatus();
}

void Trainer::Close() { impl_->Close(); }

bool Trainer::finished() const { return impl_->finished(); }

absl::StatusOr<Figures> Trainer::Evaluate(std::span<const ClientData> parts,
                                          const CancelToken& cancel) const {
  return Catching([&] { return impl_->Evaluate(parts, cancel); });
}

absl::StatusOr<std::vector<Figures>> Trainer::EvaluateClients(std::span<const ClientData> data,
                                                              const CancelToken& cancel) const {
  return Catching([&] { return impl_->EvaluateClients(data, cancel); });
}

absl::Status Trainer::set_evaluate(Computation evaluate) {
  return impl_->SetEvaluation(std::move(evaluate));
}

const Model& Trainer::model() const { return impl_->model(); }
int64_t Trainer::round() const { return impl_->round(); }
const std::vector<RoundSummary>& Trainer::history() const { return impl_->history(); }
ModelTensors Trainer::tensors() const { return impl_->tensors(); }
absl::StatusOr<ModelTensors> Trainer::TensorsOf(int64_t client) const {
  return impl_->TensorsOf(client);
}
const Value& Trainer::attachment() const { return impl_->attachment(); }
void Trainer::set_attachment(Value value) { impl_->attachment() = std::move(value); }

}  // namespace muster
