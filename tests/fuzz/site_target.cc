// The frames between a site and its coordinator. An input is frames, each after two bytes of
// length.
#include "muster/builder/builder.h"
#include "muster/sites/link/messages.h"
#include "muster/sites/policy/pass_review.h"
#include "muster/sites/secure/masked_sinks.h"
#include "muster/sites/site_value.h"
#include "tests/fuzz/scripted_calls.h"
#include "tests/fuzz/targets.h"

namespace muster::testing {
namespace {

using internal::SiteMessage;
namespace message = internal::site_message;

constexpr size_t kMostBytes = 1 << 20;

// All that a site does with a pass before its owner has approved it.
absl::Status Review(const internal::Pass& pass) {
  static const auto data = MakeSiteData(7, /*rows=*/100).value();
  internal::MaskedSinks::Of(pass, /*secure=*/true).IgnoreError();
  MUSTER_RETURN_IF_ERROR(ReviewPass(pass, /*secure=*/false, *data).status());
  for (const internal::Sink& sink : pass.sinks) {
    Expect(sink.kind == internal::Sink::Kind::kTree, "only aggregates can be approved");
  }
  return absl::OkStatus();
}

// What a site or a coordinator does with a message before it trusts any of it.
absl::Status Examine(const SiteMessage& read) {
  if (const auto* const answer = std::get_if<message::Answer>(&read)) {
    Expect(!answer->result.ok() || internal::EncodeFrames(read).ok(), "an answer has only tensors");
  }
  const auto* const request = std::get_if<message::Request>(&read);
  if (request == nullptr) return absl::OkStatus();
  for (const std::optional<int64_t>& slot : request->slots) {
    Expect(!slot || (*slot >= 0 && *slot < internal::kKeptSlots), "a slot exists");
  }
  MUSTER_ASSIGN_OR_RETURN(const internal::Pass pass, internal::ReadPassRequest(request->request));
  return Review(pass);
}

absl::Status ReadFrames(std::string_view input, absl::Duration /*patience*/) {
  internal::ComputationCache cache(kMostBytes);
  internal::FrameReader reader(kMostBytes, &cache);
  while (input.size() >= 2) {
    const size_t size = static_cast<uint8_t>(input[0]) << 8 | static_cast<uint8_t>(input[1]);
    const std::string_view frame = input.substr(2, size);
    input.remove_prefix(2 + frame.size());
    const std::vector pieces = {frame.substr(0, frame.size() / 2), frame.substr(frame.size() / 2)};
    MUSTER_ASSIGN_OR_RETURN(const auto read, reader.Add({pieces, frame.size()}));
    if (read) MUSTER_RETURN_IF_ERROR(Examine(*read));
  }
  return absl::OkStatus();
}

std::string WithLength(std::string_view frame) {
  return Concat(static_cast<char>(frame.size() >> 8), static_cast<char>(frame.size()), frame);
}

std::string InputOf(const std::vector<SiteMessage>& messages) {
  std::string input;
  for (const SiteMessage& one : messages) {
    input += WithLength(internal::Flatten(internal::EncodeFrames(one).value().at(0)));
  }
  return input;
}

message::Request SumRequest() {
  using internal::ClientStep;
  const Computation twice = Build("int32", [](const Expr& x) { return 2 * x; }).value();
  const Computation add = Build("<int32,int32>", [](const Expr& x) { return x[0] + x[1]; }).value();
  const internal::Pass pass{
      .steps = {{ClientStep::Kind::kSame, {}, {1.5F}},
                {ClientStep::Kind::kGiven, {}, {Value::Tuple({SiteReference("west")})}},
                {ClientStep::Kind::kMap, {1}, {twice}}},
      .sinks = {{internal::Sink::Kind::kTree, 2, {0, add, add}}},
      .range = {.total = 3, .first = 2, .count = 1}};
  message::Request request{1, internal::MakePassRequest(pass)};
  request.slots.resize(request.request.shared.size());
  request.slots[0] = 0;
  return request;
}

}  // namespace

std::vector<std::string> SiteSeeds() {
  const Type columns = Type::Parse("<age=float32[?],sex=string[?]>").value();
  const std::string cancel = InputOf({message::Cancel{}}).substr(4);  // Only its Value.
  const std::string in_chunks =
      WithLength(Bytes(2, Number(1, cancel.size()) + Bytes(2, cancel.substr(0, 5)))) +
      WithLength(Bytes(2, Bytes(2, cancel.substr(5))));
  return {InputOf({message::Greeting{"west", 7}, message::Offer{{columns, 100}},
                   message::Waiting{1, "for its owner"}, message::Answer{1, Value::Tuple({2.5F})},
                   message::Answer{2, absl::PermissionDeniedError("no")}}),
          InputOf({message::Welcome{}, message::Accepted{}, message::Keep{0, 0}, SumRequest()}),
          in_chunks};
}

FuzzTarget SiteTarget() { return {"site-frames", ReadFrames}; }

}  // namespace muster::testing
