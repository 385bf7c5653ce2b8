#include "muster/sites/site_policy.h"

#include "muster/base/status.h"
#include "muster/sites/policy/noise.h"
#include "muster/sites/policy/sha256.h"

namespace muster {

absl::Status SitePolicy::Validate() const {
  if (min_rows < 1) return InvalidArgument("min_rows must be at least 1, not ", min_rows);
  for (const std::string& digest : approved) {
    MUSTER_RETURN_IF_ERROR(internal::CheckIsSha256Hex(digest));
  }
  if (!noise) return absl::OkStatus();
  if (error_details) {
    return InvalidArgument("error_details cannot go with [privacy], since errors get no noise");
  }
  return internal::CheckNoise(*noise);
}

std::string SitePolicy::ToString() const {
  std::string text = Concat("min_rows=", min_rows);
  if (approve_all) text += ", approve_all=true";
  if (!approved.empty()) text += Concat(", approved=[", Join(approved, ","), "]");
  if (secure_aggregation) text += ", secure_aggregation=true";
  if (error_details) text += ", error_details=true";
  if (!noise) return text;
  return Concat(text, ", clip=", noise->clip, ", noise_multiplier=", noise->noise_multiplier,
                ", epsilon=", noise->epsilon, ", delta=", noise->delta,
                noise->exact_statistics ? ", exact_statistics=true" : "");
}

}  // namespace muster
