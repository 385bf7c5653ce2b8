// A pool's requests to its children, and their replies, as ordinary values. pass_codec.h encodes
// the pass itself.
#pragma once

#include <string_view>

#include "muster/executors/passes/pass.h"

namespace muster::internal {

// The intrinsic that answers an encoded Inquiry, wrapped at all clients, with an encoded Survey.
inline constexpr std::string_view kSurveyUri = "muster_survey_v1";

Value EncodeInquiry(const Inquiry& inquiry);
absl::StatusOr<Inquiry> DecodeInquiry(const Value& encoded);

Value EncodeSurvey(const Survey& survey);
absl::StatusOr<Survey> DecodeSurvey(const Value& encoded, size_t located_members);

Value EncodeVersions(const InputVersions& versions);
absl::StatusOr<InputVersions> DecodeVersions(const Value& encoded);

// It goes to a child as a further part of a pass.
Value EncodeDelegation(const Delegation& delegation);
absl::StatusOr<Delegation> DecodeDelegation(const Value& encoded);

// It comes back beside a pass's result.
Value EncodeReport(const RangeReport& report);
absl::StatusOr<RangeReport> DecodeReport(const Value& encoded);

}  // namespace muster::internal
