// The requests of a secure sum, and their bodies and answers as values.
#pragma once

#include <string>
#include <string_view>

#include "muster/privacy/support/masking/protocol.h"
#include "muster/values/value.h"

namespace muster::internal {

// As kPassRequest, but every aggregate is masked. If a pass of either kind has a masked sink, the
// answer is <Advertisement, <the value of each sink>>, with the empty tuple for those that are
// masked. The four requests below then follow, in this order.
inline constexpr std::string_view kSecurePassRequest = "secure-pass";

// Each with its body and its answer.
inline constexpr std::string_view kShareKeysRequest =
    "secure-share-keys";                                             // MaskingRoster -> Texts
inline constexpr std::string_view kMaskRequest = "secure-mask";      // Texts -> Integers
inline constexpr std::string_view kSignRequest = "secure-sign";      // SiteSet -> string
inline constexpr std::string_view kUnmaskRequest = "secure-unmask";  // Texts -> Unmasking

// Encrypted shares, or signatures.
using Texts = BySite<std::string>;

// A Message is one of the types above, or an Advertisement.
template <typename Message>
Value EncodeMessage(const Message& message);

// Fails with INVALID_ARGUMENT if it is malformed. The protocol checks what it says.
template <typename Message>
absl::StatusOr<Message> DecodeMessage(Value encoded);

}  // namespace muster::internal
