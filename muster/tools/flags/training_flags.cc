#include "muster/tools/flags/training_flags.h"

#include "absl/strings/numbers.h"
#include "muster/base/status.h"
#include "muster/learning/aggregators.h"
#include "muster/learning/gaussian_privacy.h"
#include "muster/tools/flags/flag_values.h"

namespace muster::internal {
namespace {

constexpr Flag::Range kPositive{1, 1e9};
constexpr Flag::Range kShare{0, 1};
constexpr double kUsualAttackShare = 0.2;

}  // namespace

std::vector<Flag> OptimizerFlags::Flags() {
  Optimizer::Group& group = optimizer_.groups[0];
  return Grouped(
      "The clients' optimiser, with the formulas and defaults of torch.optim",
      {{"--optimizer", &kind_, "sgd, adam, adamw, rmsprop or adagrad"},
       {"--momentum", &group.momentum, "For sgd and rmsprop"},
       {"--nesterov", &group.nesterov, "For sgd with momentum"},
       {"--weight-decay", &group.weight_decay, "By default 0, or for adamw 0.01"},
       {"--beta1", &group.beta1, "For adam and adamw; by default 0.9"},
       {"--beta2", &group.beta2, "For adam and adamw; by default 0.999"},
       {"--optimizer-epsilon", &group.epsilon, "For all but sgd"},
       {"--clip-norm", &optimizer_.clip_norm, "Scale each gradient down to at most this norm"},
       {"--clip-value", &optimizer_.clip_value, "Clip each element of a gradient to this size"},
       {"--schedule", &schedule_,
        "Scale the rate by round: exponential:G, step:N:G, cosine:N, linear:N or warmup:N, with "
        "commas between"},
       {"--shuffle", &shuffle_, "Shuffle a client's examples anew in each pass"}});
}

absl::Status OptimizerFlags::ApplyTo(TrainingOptions& options) const {
  options.optimizer = optimizer_;
  MUSTER_ASSIGN_OR_RETURN(options.optimizer.kind, Optimizer::ParseKind(kind_));
  options.shuffle = shuffle_;
  options.schedule = schedule_;
  return schedule_.empty() ? absl::OkStatus() : ParseSchedule(schedule_).status();
}

std::vector<Flag> AlgorithmFlags::Flags() {
  return Grouped(
      "The federated algorithm",
      {{"--algorithm", &kind_,
        "fedavg, fedprox, fedavgm, fedadam, fedyogi, fedadagrad, scaffold, fednova or fedbuff"},
       {"--aggregator", &aggregator_,
        "mean, median, trimmed-mean:SHARE or krum:ATTACKERS, after any of clipped:NORM, "
        "adaptive-clipped, "
        "quantized:BITS and top-k:SHARE, with commas between"},
       {"--local", &local_,
        "Layers of which each client keeps its own, by name or pattern, with commas between"},
       {"--weighting", &weighting_,
        "Clients count by their examples, or are equal; by default as in the algorithm's paper"},
       {"--server-learning-rate", &algorithm_.server_learning_rate,
        "The server's rate; by default 1, or for fedadam, fedyogi and fedadagrad 0.01"},
       {"--server-momentum", &algorithm_.server_momentum,
        "For fedavgm, fedadam and fedyogi, by default 0.9; and for fedadagrad"},
       {"--proximal-strength", &algorithm_.proximal_strength,
        "For fedprox: how hard clients are pulled to the server's weights; by default 0.01"},
       {"--adam-beta2", &algorithm_.adam_beta2, "For fedadam and fedyogi; by default 0.99"},
       {"--adam-epsilon", &algorithm_.adam_epsilon,
        "For fedadam, fedyogi and fedadagrad; by default 0.001"},
       {"--no-bias-correction", &no_bias_correction_, "For fedadam: follow its paper, and not TFF"},
       {"--buffer-size", &algorithm_.buffer_size,
        "For fedbuff: the updates in one step of the server", kPositive},
       {"--speeds", &speeds_, "For fedbuff: each client's speed, with commas between"}});
}

absl::Status AlgorithmFlags::ApplyTo(TrainingOptions& options) const {
  Algorithm& algorithm = options.algorithm = algorithm_;
  MUSTER_ASSIGN_OR_RETURN(algorithm.kind, Algorithm::ParseKind(kind_));
  if (no_bias_correction_) algorithm.bias_correction = false;
  if (weighting_ && weighting_ != "examples" && weighting_ != "equal") {
    return InvalidArgument("--weighting must be examples or equal, not ", Quote(*weighting_));
  }
  if (weighting_) algorithm.weighted = weighting_ == "examples";
  for (const std::string& speed : SplitList(speeds_)) {
    if (!absl::SimpleAtod(speed, &algorithm.speeds.emplace_back())) {
      return InvalidArgument("--speeds takes numbers, and not ", Quote(speed));
    }
  }
  options.local = SplitList(local_);
  if (aggregator_) {
    MUSTER_ASSIGN_OR_RETURN(options.aggregator, ParseAggregator(*aggregator_));
  }
  return absl::OkStatus();
}

std::vector<Flag> PrivacyFlags::Flags() {
  return Grouped(
      "Differential privacy, which any of these turns on",
      {{"--epsilon", &epsilon_,
        "The budget. Without --noise-multiplier, the noise is the least that lasts --rounds"},
       {"--delta", &delta_, "By default the lesser of 1e-5 and 0.1 / clients"},
       {"--noise-multiplier", &noise_multiplier_,
        "The noise's standard deviation, as a multiple of the clipping norm"},
       {"--privacy-clip", &clip_, "The greatest norm of a client's update; by default 1"},
       {"--clip-quantile", &clip_quantile_,
        "Move that norm towards this quantile of the clients' norms"},
       {"--correlated-noise", &correlated_, "DP-FTRL, whose guarantee does not rest on sampling"},
       {"--min-separation", &min_separation_,
        "For that: the fewest rounds between a client's turns", kPositive},
       {"--max-participations", &max_participations_, "For that: the most turns of a client",
        kPositive},
       {"--privacy-seed", &seed_,
        "For experiments only: repeat the noise and the cohorts, which gives no privacy"}});
}

absl::Status PrivacyFlags::ApplyTo(TrainingOptions& options) const {
  if ((min_separation_ || max_participations_) && !correlated_) {
    return InvalidArgument("--min-separation and --max-participations need --correlated-noise");
  }
  if (!any()) return absl::OkStatus();
  PrivacyOptions privacy{.clip_quantile = clip_quantile_,
                         .noise_multiplier = noise_multiplier_,
                         .epsilon = epsilon_,
                         .delta = delta_,
                         .seed = seed_};
  if (clip_) privacy.clip = *clip_;
  if (correlated_) privacy.correlated = {min_separation_, max_participations_};
  MUSTER_ASSIGN_OR_RETURN(options.privacy, MakeGaussianPrivacy(privacy));
  return absl::OkStatus();
}

std::vector<Flag> ExperimentFlags::Flags() {
  return Grouped(
      "Experiments",
      {{"--target", &target_,
        "Stop once a figure is reached, as in 'accuracy>=0.9' or 'test_loss<=0.3'"},
       {"--client-test-share", &client_test_share_,
        "The share of its own examples that each client is tested on; by default 0, or with "
        "--local 0.2",
        kShare},
       {"--dropout-rate", &dropout_rate_, "The chance that a client of the cohort never reports",
        kShare},
       {"--attack", &attack_,
        "Some clients flip the signs of their updates, or their labels: signs or labels"},
       {"--attack-share", &attack_share_, "The share of clients that attack; by default 0.2",
        kShare},
       {"--attack-scale", &attack_scale_,
        "For signs: how many times as far an attacker moves; by default 1"}});
}

absl::Status ExperimentFlags::ApplyTo(TrainingOptions& options) const {
  options.dropout_rate = dropout_rate_;
  options.client_test_share = client_test_share_;
  if (target_) {
    MUSTER_ASSIGN_OR_RETURN(options.target, Target::Parse(*target_));
  }
  if (!attack_) {
    return attack_share_ || attack_scale_
               ? InvalidArgument("--attack-share and --attack-scale need --attack")
               : absl::OkStatus();
  }
  MUSTER_ASSIGN_OR_RETURN(const Attack::Kind kind, Attack::ParseKind(*attack_));
  if (attack_scale_ && kind != Attack::Kind::kFlipSigns)
    return InvalidArgument("--attack-scale is for --attack signs");
  options.attack = {.kind = kind,
                    .share = attack_share_.value_or(kUsualAttackShare),
                    .scale = attack_scale_.value_or(1)};
  return absl::OkStatus();
}

}  // namespace muster::internal
