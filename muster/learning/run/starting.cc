// How a trainer is made, and how it resumes.
#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <utility>

#include "muster/base/status.h"
#include "muster/learning/round/client.h"
#include "muster/learning/round/trees.h"
#include "muster/learning/run/run_options.h"
#include "muster/learning/run/saved_run.h"
#include "muster/learning/run/training_run.h"
#include "muster/values/support/resident.h"

namespace muster {
namespace {

using internal::RoundPlan;
using internal::TypeOf;

// A user's hooks need not list their settings, so they are compared by what they write.
absl::StatusOr<Digest> DigestOfHooks(RoundPlan plan) {
  plan.aggregator = nullptr;
  MUSTER_ASSIGN_OR_RETURN(const auto round, internal::CompiledRound::Create(plan, nullptr));
  Digester digester;
  for (const Computation& part : {round.initialize, round.broadcast, round.train, round.update}) {
    digester.AddDigest(part.digest());
  }
  return digester.Finish();
}

}  // namespace

absl::Status Trainer::Impl::Start(std::vector<ClientData> clients) {
  MUSTER_RETURN_IF_ERROR(model_.Check());
  MUSTER_RETURN_IF_ERROR(internal::CheckOptions(options_, std::ssize(clients)));
  MUSTER_ASSIGN_OR_RETURN(clients_, internal::ClientBatches::Create(
                                        std::move(clients), model_.batch, options_.batch_size));
  MUSTER_RETURN_IF_ERROR(SetEvaluation(model_.evaluate));
  attackers_ = internal::ChooseAttackers(options_, clients_.size());

  const ModelTensors& first = model_.tensors;
  const Type parameter = Type::Tuple(
      {TypeOf(first.weights), TypeOf(first.buffers), TypeOf(first.frozen), model_.batch});
  MUSTER_ASSIGN_OR_RETURN(RoundPlan plan, RoundPlan::Create(model_.step, parameter, options_));
  plan.aggregator = options_.aggregator.get();
  plan.on_sites = sites_.has_value();
  plan.cohort = internal::CohortSize(options_, clients_.size());
  layout_ = plan.layout;
  for (const Optimizer::Group& group : plan.optimizer.optimizer().groups) {
    learning_rates_.push_back(*group.learning_rate);
  }
  if (plan.hooks.buffering) {
    MUSTER_ASSIGN_OR_RETURN(arrivals_,
                            internal::Arrivals::Create(*plan.hooks.buffering, clients_, plan.cohort,
                                                       options_.epochs, options_.seed));
    plan.cohort = arrivals_->buffer_size();
  }

  // The mechanism needs its ledger before it can give the aggregator that the round is built with.
  MUSTER_ASSIGN_OR_RETURN(const std::optional<Checkpoint> saved, OpenCheckpoints(plan));
  if (options_.privacy) MUSTER_RETURN_IF_ERROR(StartPrivacy(plan, saved));
  MUSTER_ASSIGN_OR_RETURN(round_, internal::CompiledRound::Create(plan, [&](const Type& sum) {
                            return privacy_->ReleasedType(sum);
                          }));
  if (sites_ && round_->keeps) {
    return InvalidArgument("the aggregator ", Quote(plan.aggregator->Describe()),
                           " cannot run on sites, because it keeps a state for each client, which "
                           "would leave the site");
  }
  if (sites_) attachment_ = sites_->agreement;
  MUSTER_RETURN_IF_ERROR(CheckTarget());

  MUSTER_ASSIGN_OR_RETURN(
      const Value states,
      context_.Invoke(round_->initialize, Value::Tuple({first.weights, first.buffers}),
                      {.key = RandomKey::FromSeed(options_.seed, 0).Derive(1)}));
  server_ = states[0];
  states_.emplace(states[1], options_.checkpoint, options_.state_memory);
  std::vector<Value> lasting = clients_.in_memory();
  lasting.insert(lasting.end(), {first.frozen, states_->first()});
  for (const auto* const tests : {&options_.test, &options_.client_tests}) {
    for (const ClientData& part : *tests) lasting.push_back(part.columns);
  }
  resident_ = internal::MakeResident(std::move(lasting));
  if (!saved) return absl::OkStatus();
  const absl::Status resumed = Resume(*saved);
  if (resumed.ok()) return resumed;
  return Error(resumed.code(), "cannot resume from the checkpoint in ", Quote(options_.checkpoint),
               ": ", resumed.message());
}

absl::Status Trainer::Impl::SetEvaluation(std::optional<Computation> evaluate) {
  if (!evaluate) {
    if (options_.test.empty() && options_.client_tests.empty()) return absl::OkStatus();
    return InvalidArgument("there is test data, but the model has no computation to evaluate it");
  }
  Model model = model_;
  model.evaluate = std::move(evaluate);
  MUSTER_RETURN_IF_ERROR(model.Check());
  MUSTER_ASSIGN_OR_RETURN(
      internal::Evaluator evaluator,
      internal::Evaluator::Create(model, options_.eval_batch_size.value_or(options_.batch_size),
                                  context_));
  if (sites_ && sites_->test) MUSTER_RETURN_IF_ERROR(evaluator.PrepareForSites());
  MUSTER_RETURN_IF_ERROR(evaluator.Check(options_.test));
  MUSTER_RETURN_IF_ERROR(evaluator.Check(options_.client_tests));
  model_ = std::move(model);
  evaluator_ = std::move(evaluator);
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Checkpoint>> Trainer::Impl::OpenCheckpoints(const RoundPlan& plan) {
  if (options_.checkpoint.empty()) return std::nullopt;
  CheckpointFolder::Settings settings = internal::SettingsOf(model_, clients_, options_, plan);
  if (std::holds_alternative<AlgorithmHooks>(options_.algorithm)) {
    MUSTER_ASSIGN_OR_RETURN(const Digest code, DigestOfHooks(plan));
    settings.emplace_back("algorithm-code", code.ToString());
  }
  std::error_code ignored;
  const bool is_new = !std::filesystem::exists(options_.checkpoint, ignored);
  MUSTER_ASSIGN_OR_RETURN(checkpoints_,
                          CheckpointFolder::Open(options_.checkpoint, std::move(settings)));
  // Whoever reads the state of correlated noise can take the noise out of the model.
  if (is_new && options_.privacy) chmod(options_.checkpoint.c_str(), S_IRWXU);
  return checkpoints_->Load();
}

absl::Status Trainer::Impl::StartPrivacy(RoundPlan& plan, const std::optional<Checkpoint>& saved) {
  PrivacyMechanism::Run run{.clients = clients_.size(),
                            .cohort = internal::ExpectedCohort(options_, clients_.size()),
                            .planned_rounds = options_.planned_rounds,
                            .update = internal::UpdateType(plan),
                            .aggregator = options_.aggregator};
  if (checkpoints_) {
    MUSTER_ASSIGN_OR_RETURN(run.ledger, checkpoints_->LoadLedger());
  }
  if (saved && !run.ledger) {
    return Error(absl::StatusCode::kDataLoss, "the checkpoints in ", Quote(options_.checkpoint),
                 " have lost their ledger, so the privacy that was spent is unknown");
  }
  if (saved) run.state = internal::PrivacyStateIn(*saved);
  MUSTER_ASSIGN_OR_RETURN(privacy_, options_.privacy->Start(run));
  plan.aggregator = &privacy_->aggregator();
  plan.is_private = true;
  return absl::OkStatus();
}

absl::Status Trainer::Impl::Resume(const Checkpoint& saved) {
  MUSTER_ASSIGN_OR_RETURN(internal::SavedRun run, internal::FromCheckpoint(saved, TypeOf(server_)));
  for (const RoundSummary& summary : run.history) {
    const std::optional<double> then = FindFigure(summary.figures, "rate_factor");
    if (!then || !options_.schedule) continue;
    // Another machine's mathematical functions may differ in their last bits.
    constexpr double kTolerance = 1e-9;
    MUSTER_ASSIGN_OR_RETURN(const double now, options_.schedule(summary.round));
    if (std::abs(now - *then) <= kTolerance * *then) continue;
    return FailedPrecondition("its schedule gave ", *then, " in round ", summary.round, ", not ",
                              now);
  }
  if (!states_->empty())
    MUSTER_RETURN_IF_ERROR(states_->Restore(run.client_states, clients_.size()));
  if (arrivals_)
    MUSTER_RETURN_IF_ERROR(arrivals_->Restore(run.arrivals, round_->broadcast.type()->result()));
  server_ = std::move(run.server);
  history_ = std::move(run.history);
  attachment_ = std::move(run.attachment);
  return absl::OkStatus();
}

// A target that names no figure would never be reached, and nothing would say why.
absl::Status Trainer::Impl::CheckTarget() const {
  if (!options_.target) return absl::OkStatus();
  std::vector<std::string> names =
      internal::LeafNames(round_->update.type()->result().elements()[1]);
  const auto add = [&](const std::vector<std::string>& more) {
    names.insert(names.end(), more.begin(), more.end());
  };
  add({privacy_ ? "epsilon" : "loss"});
  if (arrivals_) add({"clock"});
  if (!options_.test.empty() || TestsAtSites()) {
    add({"test_loss"});
    add({evaluator_->names().begin() + 1, evaluator_->names().end()});
  }
  if (!options_.client_tests.empty()) add(evaluator_->SpreadNames());
  if (std::ranges::count(names, options_.target->figure) > 0) return absl::OkStatus();
  return InvalidArgument("the target must be one of ", Join(names, ", "), ", not ",
                         Quote(options_.target->figure));
}

}  // namespace muster
