#include "muster/privacy/privacy_options.h"

#include "muster/base/status.h"
#include "muster/privacy/accountant.h"

namespace muster {
namespace {

absl::Status CheckRange(std::string_view name, std::optional<double> value, double least,
                        double most) {
  if (!value || (*value >= least && *value <= most)) return absl::OkStatus();
  return InvalidArgument(name, " must be from ", least, " to ", most, ", not ", *value);
}

absl::Status CheckCount(std::string_view name, std::optional<int64_t> value) {
  if (value.value_or(1) >= 1) return absl::OkStatus();
  return InvalidArgument(name, " must be at least 1, not ", *value);
}

}  // namespace

absl::Status PrivacyOptions::Validate() const {
  if (!noise_multiplier && !epsilon) {
    return InvalidArgument("privacy needs a noise multiplier, or an epsilon to find one for");
  }
  MUSTER_RETURN_IF_ERROR(CheckRange("the clip", clip, 1e-30, 1e30));
  MUSTER_RETURN_IF_ERROR(CheckRange("the clip's quantile", clip_quantile, 0, 1));
  MUSTER_RETURN_IF_ERROR(CheckRange("the noise multiplier", noise_multiplier, 0, 1e6));
  MUSTER_RETURN_IF_ERROR(CheckRange("epsilon", epsilon, 1e-6, 1e6));
  MUSTER_RETURN_IF_ERROR(CheckCount("the rounds to plan for", rounds));
  if (correlated) {
    MUSTER_RETURN_IF_ERROR(CheckCount("the least separation", correlated->min_separation));
    MUSTER_RETURN_IF_ERROR(CheckCount("the most participations", correlated->max_participations));
  }
  // The accountant knows the ranges of these two.
  return PrivacyEpsilon({.rate = 0, .rounds = rounds.value_or(0)}, delta.value_or(0.5)).status();
}

std::string PrivacyOptions::ToString() const {
  std::string text = Concat("clip=", clip);
  const auto add = [&](std::string_view name, const auto& value) {
    if (value) text += Concat(", ", name, "=", *value);
  };
  add("clip_quantile", clip_quantile);
  add("noise_multiplier", noise_multiplier);
  add("epsilon", epsilon);
  add("delta", delta);
  add("rounds", rounds);
  if (correlated) {
    text += ", correlated";
    add("min_separation", correlated->min_separation);
    add("max_participations", correlated->max_participations);
  }
  add("seed", seed);
  return text;
}

}  // namespace muster
