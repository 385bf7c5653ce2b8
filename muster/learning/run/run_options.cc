#include "muster/learning/run/run_options.h"

#include <algorithm>
#include <cmath>

#include "muster/base/status.h"
#include "muster/learning/partition.h"
#include "muster/learning/round/trees.h"
#include "muster/learning/run/streams.h"

namespace muster::internal {
namespace {

using Settings = CheckpointFolder::Settings;

absl::Status AtLeast(std::string_view name, int64_t value, int64_t least) {
  return value >= least ? absl::OkStatus()
                        : InvalidArgument(name, " must be at least ", least, ", not ", value);
}

absl::Status CheckCohort(const TrainerOptions& options, int64_t clients) {
  if (const auto* const share = std::get_if<double>(&options.cohort)) {
    if (*share > 0 && *share <= 1) return absl::OkStatus();
    return InvalidArgument("the cohort's share must be above 0 and at most 1, not ", *share);
  }
  const int64_t count = std::get<int64_t>(options.cohort);
  return count >= 1 && count <= clients ? absl::OkStatus()
                                        : SampleCohort(clients, count, 0, 0).status();
}

absl::Status CheckAttackers(const Attack& attack, int64_t clients) {
  if (!(attack.share >= 0 && attack.share <= 1)) {
    return InvalidArgument("the attackers' share must be from 0 to 1, not ", attack.share);
  }
  if (attack.share > 0 && !attack.clients.empty()) {
    return InvalidArgument("an attack takes its clients or their share, and not both");
  }
  for (const int64_t client : attack.clients) {
    if (client < 0 || client >= clients)
      return InvalidArgument("there is no client ", client, " to attack");
  }
  return absl::OkStatus();
}

absl::Status CheckTests(const TrainerOptions& options, int64_t clients) {
  if (!options.test.empty() && !options.local.empty()) {
    return InvalidArgument(
        "with local layers there is no one model to test; give each client a test set");
  }
  if (options.client_tests.empty()) return absl::OkStatus();
  if (options.privacy) {
    return InvalidArgument(
        "a private run cannot test on its clients' data, whose figures would not be private");
  }
  if (std::ssize(options.client_tests) == clients) return absl::OkStatus();
  return InvalidArgument("there are ", options.client_tests.size(), " test sets for ", clients,
                         " clients");
}

std::string DescribeAttack(const Attack& attack, const std::vector<bool>& attackers) {
  Digester who;
  for (const bool attacks : attackers) who.AddNumber(attacks ? 1 : 0);
  const std::string how = attack.kind == Attack::Kind::kFlipSigns
                              ? Concat("signs times ", attack.scale)
                              : Concat(attack.classes, " labels in column ", *attack.label_column);
  return Concat(how, " by ", std::ranges::count(attackers, true), " clients ", who.Finish());
}

std::string DescribeBuffering(const Buffering& buffering) {
  return Concat(buffering.size ? Concat(*buffering.size) : "usual", " with speeds ",
                Tensor::Vector<double>(buffering.speeds).ComputeDigest());
}

// Those that have their usual values are left out, as they are in the checkpoints of Muster 0.1.
void AddUnusual(const TrainerOptions& options, const RoundPlan& plan, int64_t clients,
                Settings& settings) {
  const auto add = [&](const char* name, const std::string& value) {
    if (!value.empty()) settings.emplace_back(name, value);
  };
  add("optimizer", plan.optimizer.Describe());
  add("shuffle", options.shuffle ? "true" : "");
  add("local", Join(options.local, ", "));
  add("schedule", options.schedule ? "given" : "");
  add("dropout-rate", options.dropout_rate > 0 ? Concat(options.dropout_rate) : "");
  if (plan.hooks.buffering) add("buffer", DescribeBuffering(*plan.hooks.buffering));
  if (plan.attack) add("attack", DescribeAttack(*plan.attack, ChooseAttackers(options, clients)));
  if (options.aggregator) add("aggregator", options.aggregator->Describe());
  if (options.privacy) add("privacy", options.privacy->Describe());
}

}  // namespace

absl::Status CheckOptions(const TrainerOptions& options, int64_t clients) {
  MUSTER_RETURN_IF_ERROR(AtLeast("the number of clients", clients, 1));
  MUSTER_RETURN_IF_ERROR(AtLeast("the batch size", options.batch_size, 1));
  MUSTER_RETURN_IF_ERROR(
      AtLeast("the batch size of tests", options.eval_batch_size.value_or(1), 1));
  MUSTER_RETURN_IF_ERROR(AtLeast("the rounds between evaluations", options.eval_every, 0));
  MUSTER_RETURN_IF_ERROR(AtLeast("the number of rounds", options.planned_rounds.value_or(1), 1));
  MUSTER_RETURN_IF_ERROR(AtLeast("the memory for states", options.state_memory, 0));
  MUSTER_RETURN_IF_ERROR(AtLeast("the memory for a cohort", options.cohort_memory, 0));
  if (!(options.dropout_rate >= 0 && options.dropout_rate <= 1)) {
    return InvalidArgument("the rate of dropping out must be from 0 to 1, not ",
                           options.dropout_rate);
  }
  MUSTER_RETURN_IF_ERROR(CheckCohort(options, clients));
  if (options.attack) MUSTER_RETURN_IF_ERROR(CheckAttackers(*options.attack, clients));
  return CheckTests(options, clients);
}

absl::Status CheckSuitsSites(const TrainerOptions& options) {
  const auto refuse = [](const std::string& what, std::string_view reason) {
    return InvalidArgument(what, " cannot run on sites, because ", reason);
  };
  const auto* const built_in = std::get_if<Algorithm>(&options.algorithm);
  MUSTER_ASSIGN_OR_RETURN(
      const AlgorithmHooks hooks,
      built_in != nullptr ? built_in->Hooks() : std::get<AlgorithmHooks>(options.algorithm));
  if (hooks.client_state) {
    return refuse(Quote(hooks.name),
                  "it keeps a state for each client, which would leave the site");
  }
  if (hooks.buffering) return refuse(Quote(hooks.name), "its clients follow a simulated clock");
  if (!options.local.empty()) {
    return refuse("a model with local layers", "each site's own layers would leave it");
  }
  if (options.aggregator && options.aggregator->gathers()) {
    return refuse("the aggregator " + Quote(options.aggregator->Describe()),
                  "it needs each site's update, and sites give only their part in a sum");
  }
  if (options.privacy) {
    return refuse("privacy that the driver adds",
                  "they do not trust the driver; a site's own policy can clip and add noise");
  }
  if (options.attack) return refuse("an attack", "it is for simulations");
  if (!options.client_tests.empty()) {
    return refuse("a test of each client", "sites give only their part in a sum");
  }
  return absl::OkStatus();
}

double ExpectedCohort(const TrainerOptions& options, int64_t clients) {
  const auto* const share = std::get_if<double>(&options.cohort);
  return share != nullptr ? *share * static_cast<double>(clients)
                          : static_cast<double>(std::get<int64_t>(options.cohort));
}

int64_t CohortSize(const TrainerOptions& options, int64_t clients) {
  return std::max<int64_t>(std::llround(ExpectedCohort(options, clients)), 1);
}

std::vector<bool> ChooseAttackers(const TrainerOptions& options, int64_t clients) {
  if (!options.attack) return {};
  std::vector<int64_t> chosen = options.attack->clients;
  if (const int64_t count = std::llround(options.attack->share * static_cast<double>(clients));
      count > 0) {
    chosen = *SampleCohort(clients, count, Draw(options.seed, Stream::kAttackers, 0), 0);
  }
  std::vector<bool> attackers(clients);
  for (const int64_t client : chosen) attackers[client] = true;
  return attackers;
}

// They are named as the flags of `muster train` are. The digests come last, because another setting
// may change them, and says more to the user.
Settings SettingsOf(const Model& model, const ClientBatches& clients, const TrainerOptions& options,
                    const RoundPlan& plan) {
  Settings settings = {{"model", model.name}, {"algorithm", plan.hooks.name}};
  settings.insert(settings.end(), plan.hooks.settings.begin(), plan.hooks.settings.end());
  std::vector<double> rates;
  for (const Optimizer::Group& group : plan.optimizer.optimizer().groups) {
    rates.push_back(*group.learning_rate);
  }
  settings.insert(settings.end(),
                  {{"clients", Concat(clients.size())},
                   {"cohort", options.privacy ? Concat(ExpectedCohort(options, clients.size()))
                                              : Concat(CohortSize(options, clients.size()))},
                   {"epochs", Concat(options.epochs)},
                   {"batch-size", Concat(options.batch_size)},
                   {"learning-rate", Join(rates, ", ")},
                   {"seed", Concat(options.seed)}});
  AddUnusual(options, plan, clients.size(), settings);

  constexpr auto kName = &Settings::value_type::first;
  for (const auto& given : options.checkpoint_settings) {
    std::erase_if(settings, [&](const auto& own) { return own.first == given.first; });
    if (given.first != "data" || !options.privacy) settings.push_back(given);
  }
  const auto lacks = [&](std::string_view name) {
    return std::ranges::count(settings, name, kName) == 0;
  };
  if (lacks("computation")) settings.emplace_back("computation", model.step.digest().ToString());
  if (lacks("frozen-weights") && !Flatten(model.tensors.frozen).empty()) {
    settings.emplace_back("frozen-weights", model.tensors.frozen.ComputeDigest().ToString());
  }
  if (lacks("data") && !options.privacy)
    settings.emplace_back("data", clients.ComputeDigest().ToString());
  return settings;
}

}  // namespace muster::internal
