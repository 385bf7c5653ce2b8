// What a trainer tells of a round.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "muster/base/digest.h"

namespace muster {

struct Figure {
  double number() const;  // A bool is 0 or 1.

  std::string name;
  std::variant<double, int64_t, bool> value;
};
using Figures = std::vector<Figure>;

std::optional<double> FindFigure(const Figures& figures, std::string_view name);

struct RoundSummary {
  int64_t round = 0;   // From 1.
  double seconds = 0;  // Of training alone, without evaluation and saving.

  // Of the weights and buffers after the round. Equal hashes mean equal bits. Checkpoints of Muster
  // 0.1 do not have those of their earlier rounds.
  std::optional<Digest> weights_hash;

  // Those that apply, of the following. Under privacy there is none of the first five.
  //
  //   loss         the mean over the cohort's examples while they trained; NaN if there were none
  //   dropped      how many clients' updates were not finite
  //   absent       how many clients dropped out, by TrainerOptions::dropout_rate, or as lost sites
  //   bytes_down, bytes_up    what the round would send over a network, without frozen tensors
  //   clock, staleness        the simulated seconds so far, and the mean staleness; see Buffering
  //   rate_factor  what the schedule gave
  //   test_loss, and each metric by its name
  //   client_NAME_mean, _std, _min and _max, for NAME "loss" and each metric
  //   those of the aggregator and of the privacy mechanism, such as epsilon
  //   device_share the share of the clients' steps that ran on the GPU, if there is one; not
  //                under privacy
  Figures figures;

  // Where the clients trained, as in "cpu" or "cuda:0". Empty if the executors do not say.
  std::string device = "cpu";

  // On sites: those whose updates are in the round.
  std::vector<std::string> sites;
};

}  // namespace muster
