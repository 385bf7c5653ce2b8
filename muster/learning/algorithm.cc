#include "muster/learning/algorithm.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "muster/base/status.h"

namespace muster {
namespace {

constexpr std::array<std::string_view, 4> kNames = {"fedavg", "fedprox", "fedavgm", "fedadam"};

}  // namespace

absl::StatusOr<Algorithm::Kind> Algorithm::ParseKind(std::string_view name) {
  const auto* const found = std::ranges::find(kNames, absl::AsciiStrToLower(ToAbsl(name)));
  if (found != kNames.end()) return static_cast<Kind>(found - kNames.begin());
  return InvalidArgument("the algorithm must be one of ", Join(kNames, ", "), ", not ",
                         Quote(name));
}

std::string_view Algorithm::name() const { return kNames[static_cast<size_t>(kind)]; }

absl::StatusOr<Algorithm> Algorithm::Completed() const {
  struct Setting {
    std::string_view name;
    std::optional<double>& value;
    bool applies;
    double usual;
    double least;
    double limit;
  };
  Algorithm all = *this;
  const bool adam = kind == Kind::kFedAdam;
  const std::array<Setting, 5> settings = {{
      {"server learning rate", all.server_learning_rate, true, adam ? 0.01 : 1, 0, 1e9},
      {"proximal strength", all.proximal_strength, kind == Kind::kFedProx, 0.01, -1e9, 1e9},
      {"server momentum", all.server_momentum, adam || kind == Kind::kFedAvgM, 0.9, 0, 1},
      {"Adam beta 2", all.adam_beta2, adam, 0.99, 0, 1},
      {"Adam epsilon", all.adam_epsilon, adam, 1e-3, 1e-30, 1e9},
  }};
  for (const Setting& setting : settings) {
    if (!setting.applies && setting.value) return InvalidArgument(name(), " has no ", setting.name);
    if (!setting.applies) continue;
    const double value = setting.value.emplace(setting.value.value_or(setting.usual));
    if (!(value >= setting.least && value < setting.limit)) {
      return InvalidArgument("the ", setting.name, " must be at least ", setting.least,
                             " and below ", setting.limit, ", not ", value);
    }
  }
  return all;
}

}  // namespace muster
