#include "muster/sites/link/messages.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "muster/base/status.h"
#include "muster/base/support/escape.h"
#include "muster/executors/support/passes/message_fields.h"
#include "muster/proto/site_service.fields.h"

namespace muster::internal {
namespace {

using namespace site_message;

// Every message starts with it. It covers the encoding of passes too.
constexpr int64_t kVersion = 1;

// So that the rows of all sites can be added up.
constexpr int64_t kMostRows = int64_t{1} << 48;

// A function or a sequence from a site would be code that the coordinator runs, and a reference
// would be resolved among the coordinator's own files.
bool HoldsOnlyTensors(const Value& value) {
  return value.is_tuple() ? std::ranges::all_of(value.elements(), HoldsOnlyTensors)
                          : value.is_tensor();
}

class MessageWriter {
 public:
  explicit MessageWriter(FieldWriter& out) : out_(out) {}

  absl::Status operator()(const Welcome& /*message*/) { return absl::OkStatus(); }
  absl::Status operator()(const Accepted& /*message*/) { return absl::OkStatus(); }
  absl::Status operator()(const Cancel& /*message*/) { return absl::OkStatus(); }

  absl::Status operator()(const Greeting& greeting) {
    out_.Text(greeting.name);
    out_.Number(greeting.process);
    return absl::OkStatus();
  }

  absl::Status operator()(const Offer& offer) {
    MUSTER_ASSIGN_OR_RETURN(const std::string columns, SerializeTypeProto(offer.data.columns));
    out_.Text(columns);
    out_.Number(offer.data.rows);
    out_.Flag(offer.adds_noise);
    out_.Flag(offer.needs_secure_aggregation);
    return absl::OkStatus();
  }

  absl::Status operator()(const Keep& keep) {
    out_.Number(keep.slot);
    out_.Part(keep.value);
    return absl::OkStatus();
  }

  absl::Status operator()(const Request& message) {
    out_.Number(message.id);
    out_.Text(message.request.kind);
    out_.Part(message.request.body);
    out_.Number(std::ssize(message.slots));
    for (size_t i = 0; i < message.slots.size(); ++i) {
      out_.Flag(message.slots[i].has_value());
      if (message.slots[i]) {
        out_.Number(*message.slots[i]);
      } else {
        out_.Part(message.request.shared[i]);
      }
    }
    return absl::OkStatus();
  }

  absl::Status operator()(const Waiting& waiting) {
    out_.Number(waiting.id);
    out_.Text(waiting.reason);
    return absl::OkStatus();
  }

  absl::Status operator()(const Answer& answer) {
    if (answer.result.ok() && !HoldsOnlyTensors(*answer.result)) {
      return InvalidArgument("only tensors can leave a site");
    }
    out_.Number(answer.id);
    out_.Status(answer.result.status());
    if (answer.result.ok()) out_.Part(*answer.result);
    return absl::OkStatus();
  }

 private:
  FieldWriter& out_;
};

Offer ReadOffer(FieldReader& in) {
  const absl::StatusOr<Type> columns = ParseTypeProto(in.Text());
  in.Expect(columns.ok());
  return {{columns.value_or(Type()), in.NumberUpTo(kMostRows)}, in.Flag(), in.Flag()};
}

Request ReadRequest(FieldReader& in) {
  Request message{in.Number(), {std::string(in.Text()), in.Part()}};
  for (int64_t n = in.Count(); n > 0 && in.valid(); --n) {
    const bool is_kept = in.Flag();
    message.slots.push_back(is_kept ? std::optional(in.NumberUpTo(kKeptSlots - 1)) : std::nullopt);
    message.request.shared.push_back(is_kept ? Value() : in.Part());
  }
  return message;
}

Answer ReadAnswer(FieldReader& in) {
  const int64_t id = in.Number();
  if (const absl::Status error = in.Status(); !error.ok()) {
    return {id, Error(error.code(), FitForLog(FromAbsl(error.message())))};
  }
  Value result = in.Part();
  in.Expect(HoldsOnlyTensors(result));
  return {id, std::move(result)};
}

SiteMessage ReadFields(FieldReader& in) {
  switch (in.NumberUpTo(std::variant_size_v<SiteMessage> - 1)) {
    case 0:
      return Greeting{std::string(in.Text()), in.Number()};
    case 1:
      return Welcome{};
    case 2:
      return ReadOffer(in);
    case 3:
      return Accepted{};
    case 4:
      return Keep{in.NumberUpTo(kKeptSlots - 1), in.Part()};
    case 5:
      return ReadRequest(in);
    case 6:
      return Cancel{};
    case 7:
      return Waiting{in.Number(), FitForLog(in.Text())};
    default:
      return ReadAnswer(in);
  }
}

absl::StatusOr<SiteMessage> ReadMessage(Value encoded) {
  FieldReader in(std::move(encoded));
  if (const int64_t version = in.Number(); in.valid() && version != kVersion) {
    return FailedPrecondition("a message has version ", version,
                              " of the sites' protocol, and not ", kVersion,
                              "; use the same release of Muster at both ends");
  }
  absl::StatusOr<SiteMessage> message = in.Finish(ReadFields(in));
  if (message.ok()) return message;
  return InvalidArgument("a message between a site and its coordinator is malformed");
}

}  // namespace

std::string FitForLog(std::string_view text) {
  constexpr size_t kLongest = 2000;
  return EscapeForOneLine(text.substr(0, kLongest));
}

absl::StatusOr<std::vector<Rope>> EncodeFrames(const SiteMessage& message) try {
  FieldWriter fields;
  fields.Number(kVersion);
  fields.Number(static_cast<int64_t>(message.index()));
  MUSTER_RETURN_IF_ERROR(std::visit(MessageWriter(fields), message));
  MUSTER_ASSIGN_OR_RETURN(Shipment shipment, Ship(std::move(fields).Finish()));
  const int field =
      shipment.chunked ? v1::SiteFrame::kChunkFieldNumber : v1::SiteFrame::kValueFieldNumber;
  for (Rope& frame : shipment.messages) {
    MUSTER_ASSIGN_OR_RETURN(frame, Encode([&](Writer& out) { out.Bytes(field, frame); }));
  }
  return std::move(shipment.messages);
} catch (...) {
  return StatusFromCurrentException();
}

FrameReader::FrameReader(size_t max_bytes, ComputationCache* cache)
    : max_bytes_(max_bytes), cache_(cache), assembler_({.max_bytes = max_bytes, .cache = cache}) {}

absl::Status FrameReader::TooLarge() const {
  return ResourceExhausted("a message has more than ", max_bytes_,
                           " bytes (a site's max-request, or a coordinator's max-answer)");
}

absl::StatusOr<std::optional<SiteMessage>> FrameReader::Add(const Received& frame) try {
  const auto read_frame = [&](Reader& in) {
    // A few bytes can stand for a large tensor that repeats one element. Using up the rest of the
    // reader's allowance for those refuses one before it takes any memory.
    in.Expand(kMaxMessageBytes - std::min(max_bytes_, kMaxMessageBytes));
    std::optional<Value> value;
    int contents = 0;
    ValueReading reading{.cache = cache_};
    for (const int field : in.Fields()) {
      if (++contents > 1) continue;
      if (field == v1::SiteFrame::kValueFieldNumber) {
        value = ReadValue(in, reading);
      } else if (field == v1::SiteFrame::kChunkFieldNumber) {
        value = assembler_.Add(in);
      } else {
        in.Refuse("a frame has an unknown field");
      }
    }
    if (contents != 1) in.Refuse("a frame must have one value or one chunk");
    return value;
  };
  absl::StatusOr<std::optional<Value>> decoded = Decode(frame.pieces, read_frame);
  // The assembler's error names a worker's flag, and the reader's names its whole allowance.
  const auto error_ends_with = [&](const char* text) {
    return absl::EndsWith(decoded.status().message(), text);
  };
  if (error_ends_with("(max-value)") ||
      (max_bytes_ < kMaxMessageBytes && error_ends_with("2 GiB"))) {
    return TooLarge();
  }
  MUSTER_ASSIGN_OR_RETURN(std::optional<Value> value, std::move(decoded));
  if (!value) return std::nullopt;
  if (value->MemorySize() > max_bytes_) return TooLarge();
  MUSTER_ASSIGN_OR_RETURN(SiteMessage message, ReadMessage(*std::move(value)));
  return message;
} catch (...) {
  return StatusFromCurrentException();
}

}  // namespace muster::internal
