// All that a site and its coordinator can say to each other. Neither trusts the other.
//
//   site                        coordinator
//   Greeting             ->                     Each checks the other's certificate before the
//                        <-     Welcome         site says anything of its data.
//   Offer                ->
//                        <-     Accepted
//                        <-     Keep..., Request, and perhaps Cancel
//   Waiting..., Answer   ->
//
// A site works on one request at a time, so a new one cancels the last. The coordinator ends the
// stream with OK when its run is over, and with an error to turn the site away.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "muster/rpc/support/chunks.h"
#include "muster/rpc/support/transport.h"
#include "muster/sites/link/requests.h"
#include "muster/sites/site_data.h"

namespace muster::internal {

inline constexpr std::string_view kSiteService = "muster.v1.SiteService";
inline constexpr std::string_view kJoinMethod = "Join";

inline constexpr int kMostFrameBytes = 1 << 20;
inline constexpr int64_t kKeptSlots = 16;

// The time from dialling to Accepted.
inline constexpr absl::Duration kJoinTimeout = absl::Seconds(30);

// Each end pings after this long in silence, and waits as long for the answer.
inline constexpr absl::Duration kSiteKeepalive = absl::Seconds(15);

namespace site_message {

struct Greeting {
  std::string name;
  int64_t process = 0;  // Random. It tells a site that dials again from another of the same name.
};
struct Welcome {};
struct Offer {
  SiteDescription data;
  bool adds_noise = false;
  bool needs_secure_aggregation = false;
};
struct Accepted {};

// The site holds the value until the slot is used again, or the connection ends.
struct Keep {
  int64_t slot = 0;
  Value value;
};
struct Request {
  int64_t id = 0;
  SiteRequest request;
  // For each shared value, the slot that has it, if the request does not.
  std::vector<std::optional<int64_t>> slots;
};
struct Cancel {};

// The site needs its owner before it can answer.
struct Waiting {
  int64_t id = 0;
  std::string reason;
};
struct Answer {
  int64_t id = 0;
  absl::StatusOr<Value> result;
};

}  // namespace site_message

// A message's position here is its number on the wire.
using SiteMessage = std::variant<site_message::Greeting, site_message::Welcome, site_message::Offer,
                                 site_message::Accepted, site_message::Keep, site_message::Request,
                                 site_message::Cancel, site_message::Waiting, site_message::Answer>;

// The other end's text, cut short and with its control characters escaped.
std::string FitForLog(std::string_view text);

// As muster.v1.SiteFrame messages, which refer to its tensors. Fails with INVALID_ARGUMENT for an
// answer that has more than tensors and tuples.
absl::StatusOr<std::vector<Rope>> EncodeFrames(const SiteMessage& message);

// Joins frames into messages. A text in one is cut short, and is fit for a log. An answer holds
// only tensors and tuples. For one thread at a time.
class FrameReader {
 public:
  // `cache` may be null.
  FrameReader(size_t max_bytes, ComputationCache* cache);

  // Nothing until a message is whole. After an error, the stream is of no further use.
  absl::StatusOr<std::optional<SiteMessage>> Add(const Received& frame);

 private:
  absl::Status TooLarge() const;

  const size_t max_bytes_;
  ComputationCache* const cache_;
  Assembler assembler_;
};

}  // namespace muster::internal
