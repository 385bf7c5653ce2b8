#include "muster/service/internal/messages.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "muster/proto/executor_service.fields.h"
#include "muster/rpc/support/failure.h"
#include "muster/serialization/convert.h"
#include "muster/service/support/key_codec.h"

namespace muster::internal {
namespace {

using CallRequest = v1::CreateCallRequest;
using SelectionRequest = v1::CreateSelectionRequest;
using Step = v1::ExecuteRequest::Step;
using TupleRequest = v1::CreateTupleRequest;
using ValueRequest = v1::CreateValueRequest;

// Every request has these two fields.
constexpr int kSession = ValueRequest::kSessionFieldNumber;
constexpr int kRef = ValueRequest::kRefFieldNumber;

static_assert(static_cast<int>(Verb::kCreateValue) == Step::kCreateValueFieldNumber &&
              static_cast<int>(Verb::kCancel) == Step::kCancelFieldNumber);

static_assert(static_cast<int>(CallRole::kClient) == v1::CallOrigin::CLIENT &&
              static_cast<int>(CallRole::kMerge) == v1::CallOrigin::MERGE);

absl::Duration ReadSeconds(Reader& in) {
  const double seconds = in.Double();
  if (seconds >= 0) return absl::Seconds(seconds);
  in.Refuse(seconds, " is not a number of seconds");
  return absl::ZeroDuration();
}

// Reads the common fields, and hands the others to `read`.
void ReadFields(Reader& in, Request& request, absl::FunctionRef<void(int field)> read) {
  for (const int field : in.Fields()) {
    if (field == kSession) {
      request.session = in.Text();
    } else if (field == kRef) {
      request.ref = in.Unsigned();
    } else {
      read(field);
    }
  }
}

void ReadCreateValue(Reader& in, Assembler& assembler, ComputationCache& cache, Request& request) {
  std::optional<Value> value;
  std::optional<Type> type;
  bool chunked = false;
  absl::Status status;
  ValueReading reading{.cache = &cache};
  ReadFields(in, request, [&](int field) {
    chunked |= field == ValueRequest::kChunkFieldNumber;
    status.Update(in.Try([&] {
      if (field == ValueRequest::kValueFieldNumber) value = ReadValue(in, reading);
      if (field == ValueRequest::kChunkFieldNumber) value = assembler.Add(in);
      if (field == ValueRequest::kTypeFieldNumber) type = ReadType(in);
    }));
  });
  if (!value && !chunked) status.Update(InvalidArgument("the request has no value"));
  if (status.ok() && value && type) {
    absl::StatusOr<Value> converted = ConvertValue(*value, *type);
    status = converted.status();
    value = std::move(converted).value_or(Value());
  }
  if (!status.ok()) request.creation = std::move(status);
  if (!request.creation && value) request.creation = Creation{*std::move(value)};
}

CallOrigin ReadOrigin(Reader& in) {
  uint64_t role = 0;
  std::optional<int64_t> client;
  for (const int field : in.Fields()) {
    if (field == v1::CallOrigin::kRoleFieldNumber) role = in.Unsigned();
    if (field == v1::CallOrigin::kClientFieldNumber) client = in.Signed();
  }
  const bool needs_client = role == v1::CallOrigin::CLIENT || role == v1::CallOrigin::RESOLVE ||
                            role == v1::CallOrigin::ACCUMULATE;
  if (role <= v1::CallOrigin::MERGE && client.has_value() == needs_client &&
      client.value_or(0) >= 0) {
    return {static_cast<CallRole>(role), client};
  }
  in.Refuse("a call's origin has an unknown role, or a client that does not fit its role");
  return {};
}

Creation ReadCreateCall(Reader& in, Request& request) {
  CallOrigin origin;
  CallOptions options;
  std::vector<Ref> inputs(2);
  ReadFields(in, request, [&](int field) {
    if (field == CallRequest::kFunctionFieldNumber) inputs[0] = in.Unsigned();
    if (field == CallRequest::kArgumentFieldNumber) inputs[1] = in.Unsigned();
    if (field == CallRequest::kKeyFieldNumber) options.key = ReadKey(in);
    if (field == CallRequest::kOriginFieldNumber) origin = ReadOrigin(in);
  });
  if (inputs[1] == 0) inputs.pop_back();
  return {options, std::move(inputs), origin};
}

Creation ReadCreateTuple(Reader& in, Request& request) {
  std::vector<std::string> names;
  std::vector<Ref> inputs;
  ReadFields(in, request, [&](int field) {
    if (field != TupleRequest::kElementFieldNumber) return;
    names.emplace_back();
    inputs.emplace_back();
    for (const int part : in.Fields()) {
      if (part == TupleRequest::Element::kNameFieldNumber) names.back() = in.Text();
      if (part == TupleRequest::Element::kRefFieldNumber) inputs.back() = in.Unsigned();
    }
  });
  return {Names(std::move(names)), std::move(inputs)};
}

absl::StatusOr<Creation> ReadCreateSelection(Reader& in, Request& request) {
  std::optional<Selector> selector;
  Ref source = 0;
  ReadFields(in, request, [&](int field) {
    if (field == SelectionRequest::kSourceFieldNumber) source = in.Unsigned();
    if (field == SelectionRequest::kIndexFieldNumber) selector = size_t{in.Unsigned()};
    if (field == SelectionRequest::kNameFieldNumber) selector = in.Text();
  });
  if (!selector) return InvalidArgument("a selection needs an index or a name");
  return Creation{*std::move(selector), {source}};
}

void ReadCompute(Reader& in, Request& request) {
  ReadFields(in, request, [&](int field) {
    if (field == v1::ComputeRequest::kIdFieldNumber) request.compute_id = in.Unsigned();
    if (field == v1::ComputeRequest::kTimeoutSecondsFieldNumber) request.timeout = ReadSeconds(in);
  });
  if (request.timeout == absl::ZeroDuration()) request.timeout = absl::InfiniteDuration();
}

void ReadDispose(Reader& in, Request& request) {
  std::vector<int64_t> refs;
  for (const int field : in.Fields()) {
    if (field == kSession) request.session = in.Text();
    if (field == kRef) in.AppendVarints(refs);
  }
  request.disposed.assign(refs.begin(), refs.end());
}

void WriteHeader(Writer& out, std::string_view session, Ref ref) {
  out.TextUnlessEmpty(kSession, session);
  if (ref != 0) out.Number(kRef, ref);
}

void WriteCall(Writer& out, const CallOptions& options, std::span<const Ref> inputs) {
  out.Number(CallRequest::kFunctionFieldNumber, inputs[0]);
  if (inputs.size() > 1) out.Number(CallRequest::kArgumentFieldNumber, inputs[1]);
  if (options.key) WriteKey(out, CallRequest::kKeyFieldNumber, *options.key);
}

void WriteOrigin(Writer& out, const CallOrigin& origin) {
  if (origin.role == CallRole::kOther) return;
  out.Message(CallRequest::kOriginFieldNumber, [&] {
    out.Number(v1::CallOrigin::kRoleFieldNumber, static_cast<uint64_t>(origin.role));
    if (origin.client) out.Number(v1::CallOrigin::kClientFieldNumber, *origin.client);
  });
}

void WriteTuple(Writer& out, const Names& names, std::span<const Ref> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    out.Message(TupleRequest::kElementFieldNumber, [&] {
      out.TextUnlessEmpty(TupleRequest::Element::kNameFieldNumber, names[i]);
      out.Number(TupleRequest::Element::kRefFieldNumber, inputs[i]);
    });
  }
}

void WriteSelection(Writer& out, const Selector& selector, Ref source) {
  out.Number(SelectionRequest::kSourceFieldNumber, source);
  if (const auto* const index = std::get_if<size_t>(&selector)) {
    out.Number(SelectionRequest::kIndexFieldNumber, *index);
  } else {
    out.Text(SelectionRequest::kNameFieldNumber, std::get<std::string>(selector));
  }
}

// Puts each message of the value's shipment in an envelope, after what `write_header` writes.
absl::StatusOr<std::vector<Rope>> Envelop(const Value& value, int value_field, int chunk_field,
                                          absl::FunctionRef<void(Writer&)> write_header) {
  MUSTER_ASSIGN_OR_RETURN(Shipment shipment, Ship(value));
  for (Rope& message : shipment.messages) {
    MUSTER_ASSIGN_OR_RETURN(message, Encode([&](Writer& out) {
                              write_header(out);
                              out.Bytes(shipment.chunked ? chunk_field : value_field, message);
                            }));
  }
  return std::move(shipment.messages);
}

}  // namespace

Verb VerbOf(const Creation& creation) {
  return static_cast<Verb>(static_cast<size_t>(Verb::kCreateValue) + creation.what.index());
}

Request ReadRequest(Reader& in, Verb verb, Assembler& assembler, ComputationCache& cache) {
  Request request{.verb = verb};
  if (verb == Verb::kCreateValue) ReadCreateValue(in, assembler, cache, request);
  if (verb == Verb::kCreateCall) request.creation = ReadCreateCall(in, request);
  if (verb == Verb::kCreateTuple) request.creation = ReadCreateTuple(in, request);
  if (verb == Verb::kCreateSelection) request.creation = ReadCreateSelection(in, request);
  if (verb == Verb::kCompute) ReadCompute(in, request);
  if (verb == Verb::kDispose) ReadDispose(in, request);
  if (verb == Verb::kCancel) request.compute_id = in.Unsigned();
  return request;
}

absl::StatusOr<std::vector<Rope>> EncodeCreation(std::string_view session, Ref ref,
                                                 const Creation& creation) {
  if (const auto* const value = std::get_if<Value>(&creation.what)) {
    return Envelop(*value, ValueRequest::kValueFieldNumber, ValueRequest::kChunkFieldNumber,
                   [&](Writer& out) { WriteHeader(out, session, ref); });
  }
  const auto write = [&](Writer& out) {
    WriteHeader(out, session, ref);
    if (const auto* const options = std::get_if<CallOptions>(&creation.what)) {
      WriteCall(out, *options, creation.inputs);
      WriteOrigin(out, creation.origin);
    } else if (const auto* const names = std::get_if<Names>(&creation.what)) {
      WriteTuple(out, *names, creation.inputs);
    } else {
      WriteSelection(out, std::get<Selector>(creation.what), creation.inputs[0]);
    }
  };
  std::vector<Rope> messages(1);
  MUSTER_ASSIGN_OR_RETURN(messages[0], Encode(write));
  return messages;
}

void WriteCompute(Writer& out, std::string_view session, Ref ref, uint64_t id,
                  absl::Time deadline) {
  WriteHeader(out, session, ref);
  if (id != 0) out.Number(v1::ComputeRequest::kIdFieldNumber, id);
  if (deadline == absl::InfiniteFuture()) return;
  const absl::Duration left = std::max(deadline - absl::Now(), absl::Microseconds(1));
  out.Double(v1::ComputeRequest::kTimeoutSecondsFieldNumber, absl::ToDoubleSeconds(left));
}

void WriteDispose(Writer& out, std::string_view session, std::span<const Ref> refs) {
  WriteHeader(out, session, 0);
  out.PackedNumbers(kRef, std::vector<int64_t>(refs.begin(), refs.end()));
}

SessionTerms ReadSessionTerms(Reader& in) {
  SessionTerms terms;
  for (const int field : in.Fields()) {
    if (field == v1::OpenSessionRequest::kLeaseSecondsFieldNumber) terms.lease = ReadSeconds(in);
    if (field != v1::OpenSessionRequest::kCardinalitiesFieldNumber) continue;
    std::optional<Placement> placement;
    int64_t count = 0;
    for (const int part : in.Fields()) {
      if (part == v1::Cardinality::kPlacementFieldNumber) placement = ReadPlacement(in);
      if (part == v1::Cardinality::kCardinalityFieldNumber) count = in.Signed();
    }
    if (!placement) in.Refuse("a cardinality lacks its placement");
    if (placement) terms.cardinalities[*placement] = count;
  }
  return terms;
}

void WriteCardinalities(Writer& out, const Cardinalities& cardinalities) {
  for (const auto& entry : cardinalities) {
    out.Message(v1::OpenSessionRequest::kCardinalitiesFieldNumber, [&] {
      out.Message(v1::Cardinality::kPlacementFieldNumber,
                  [&] { WritePlacement(out, entry.first); });
      out.Number(v1::Cardinality::kCardinalityFieldNumber, entry.second);
    });
  }
}

absl::StatusOr<std::vector<Rope>> EncodeResult(uint64_t id, const Value& value) {
  using Response = v1::ComputeResponse;
  return Envelop(value, Response::kValueFieldNumber, Response::kChunkFieldNumber,
                 [&](Writer& out) { out.Number(Response::kIdFieldNumber, id); });
}

Answer ReadAnswer(Reader& in, Assembler& assembler) {
  using Response = v1::ComputeResponse;
  Answer answer;
  ValueReading reading;
  for (const int field : in.Fields()) {
    std::optional<Value> value;
    const absl::Status status = in.Try([&] {
      if (field == Response::kIdFieldNumber) answer.id = in.Unsigned();
      if (field == Response::kValueFieldNumber) value = ReadValue(in, reading);
      if (field == Response::kChunkFieldNumber) value = assembler.Add(in);
      if (field == Response::kFailureFieldNumber) answer.result = ReadFailure(in);
    });
    if (value) answer.result = *std::move(value);
    if (!status.ok()) answer.result = status;
  }
  return answer;
}

}  // namespace muster::internal
