#include "muster/rpc/support/failure.h"

#include <utility>

#include "absl/strings/cord.h"
#include "muster/proto/executor_service.fields.h"

namespace muster::internal {
namespace {

constexpr absl::string_view kSessionLost = "type.googleapis.com/muster.v1.SessionLost";

}  // namespace

absl::Status ReadFailure(Reader& in) {
  uint64_t code = 0;
  std::string message;
  std::vector<std::pair<std::string, std::string>> details;
  for (const int field : in.Fields()) {
    if (field == v1::Failure::kCodeFieldNumber) code = in.Unsigned();
    if (field == v1::Failure::kMessageFieldNumber) message = in.Text();
    if (field != v1::Failure::kDetailFieldNumber) continue;
    auto& [url, payload] = details.emplace_back();
    for (const int part : in.Fields()) {
      if (part == v1::Packed::kTypeUrlFieldNumber) url = in.Text();
      if (part == v1::Packed::kValueFieldNumber) payload = in.Text();
    }
  }
  const bool known = code > 0 && code <= static_cast<uint64_t>(absl::StatusCode::kUnauthenticated);
  absl::Status status(known ? static_cast<absl::StatusCode>(code) : absl::StatusCode::kUnknown,
                      message);
  for (const auto& [url, payload] : details) status.SetPayload(url, absl::Cord(payload));
  return status;
}

void WriteFailure(Writer& out, const absl::Status& status) {
  out.Number(v1::Failure::kCodeFieldNumber, status.raw_code());
  out.TextUnlessEmpty(v1::Failure::kMessageFieldNumber, FromAbsl(status.message()));
  status.ForEachPayload([&](absl::string_view url, const absl::Cord& payload) {
    out.Message(v1::Failure::kDetailFieldNumber, [&] {
      out.Text(v1::Packed::kTypeUrlFieldNumber, FromAbsl(url));
      out.Text(v1::Packed::kValueFieldNumber, std::string(payload));
    });
  });
}

absl::Status SessionLost(std::string_view message) {
  absl::Status status = NotFound(message);
  status.SetPayload(kSessionLost, absl::Cord());
  return status;
}

bool IsSessionLost(const absl::Status& status) {
  return status.GetPayload(kSessionLost).has_value();
}

}  // namespace muster::internal
