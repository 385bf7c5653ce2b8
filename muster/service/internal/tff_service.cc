// TFF's ExecutorGroup. What it calls an executor is a session.

#include <algorithm>
#include <charconv>
#include <utility>

#include "muster/base/scheduler.h"
#include "muster/executors/support/pool_errors.h"
#include "muster/proto/executor_group.fields.h"
#include "muster/rpc/support/drain.h"
#include "muster/rpc/support/failure.h"
#include "muster/service/internal/session_services.h"
#include "muster/service/internal/tff_results.h"

namespace muster::internal {
namespace {

using Call = std::shared_ptr<ServerCall>;
using Sessions = std::shared_ptr<SessionTable>;
using Tff = tensorflow_federated_v0::Tff;

constexpr int kMostPartsWrittenInPlace = 256;

// TFF's client repeats an invocation for ever after UNAVAILABLE or FAILED_PRECONDITION. That is
// right only when its session has gone, or the worker is about to.
absl::Status ForTff(const absl::Status& status) {
  if (IsSessionLost(status)) return absl::FailedPreconditionError(status.message());
  if (IsHandedBack(status)) return absl::UnavailableError(status.message());
  if (absl::IsUnavailable(status)) return absl::AbortedError(status.message());
  if (absl::IsFailedPrecondition(status)) return absl::InvalidArgumentError(status.message());
  return status;
}

std::string ReadId(Reader& in) { return in.TextOf(Tff::Id::kIdFieldNumber); }

Ref ReadRef(Reader& in) {
  const std::string id = ReadId(in);
  Ref ref = 0;
  const auto [end, error] = std::from_chars(id.data(), id.data() + id.size(), ref);
  if (error != std::errc() || end != id.data() + id.size()) {
    in.Refuse(Quote(id), " is not a reference to a value");
  }
  return ref;
}

void ReplyWithId(ServerCall& call, std::string_view id) {
  call.Reply(Encode([&](Writer& out) {
    out.Message(Tff::Created::kIdFieldNumber, [&] { out.Text(Tff::Id::kIdFieldNumber, id); });
  }));
}

// Hands a request's fields to `read`, and gives the session that it names in `executor_field`.
absl::StatusOr<std::shared_ptr<Session>> ReadFields(const Sessions& sessions, Reader& in,
                                                    int executor_field,
                                                    absl::FunctionRef<void(int field)> read) {
  std::string id;
  for (const int field : in.Fields()) {
    if (field == executor_field) id = ReadId(in);
    read(field);
  }
  MUSTER_RETURN_IF_ERROR(in.status());
  return sessions->Use(id);
}

absl::Status Create(Session& session, Creation creation, ServerCall& call) {
  MUSTER_ASSIGN_OR_RETURN(const Ref ref, session.Create(0, std::move(creation)));
  ReplyWithId(call, Concat(ref));
  return absl::OkStatus();
}

absl::Status GetExecutor(const Sessions& sessions, Reader& in, const Call& call) {
  MUSTER_ASSIGN_OR_RETURN(SessionTerms terms, in.Finish(ReadSessionTerms(in)));
  std::erase_if(terms.cardinalities, [](const auto& entry) {
    return entry.first == Placement::kClients && entry.second == 0;
  });
  const auto reply = [call](const absl::StatusOr<std::string>& id) {
    id.ok() ? ReplyWithId(*call, *id) : call->End(ForTff(id.status()));
  };
  return sessions->Open(std::move(terms.cardinalities), SessionTable::kNoLease, reply).status();
}

absl::Status CreateValue(const Sessions& sessions, Reader& in, const Call& call) {
  std::optional<Value> value;
  ValueReading reading{.cache = &sessions->computations(), .literals_are_tensors = true};
  const auto read = [&](int field) {
    if (field == Tff::CreateValue::kValueFieldNumber) value = ReadValue(in, reading);
  };
  MUSTER_ASSIGN_OR_RETURN(const auto session,
                          ReadFields(sessions, in, Tff::CreateValue::kExecutorFieldNumber, read));
  if (!value) return InvalidArgument("the request has no value");
  session->Learn({reading.tensors, reading.sequences});
  return Create(*session, {*std::move(value)}, *call);
}

absl::Status CreateCall(const Sessions& sessions, Reader& in, const Call& call) {
  std::vector<Ref> inputs(1);
  std::optional<Ref> argument;
  const auto read = [&](int field) {
    if (field == Tff::CreateCall::kFunctionRefFieldNumber) inputs[0] = ReadRef(in);
    if (field == Tff::CreateCall::kArgumentRefFieldNumber) argument = ReadRef(in);
  };
  MUSTER_ASSIGN_OR_RETURN(const auto session,
                          ReadFields(sessions, in, Tff::CreateCall::kExecutorFieldNumber, read));
  if (argument) inputs.push_back(*argument);
  return Create(*session, {CallOptions(), std::move(inputs)}, *call);
}

absl::Status CreateStruct(const Sessions& sessions, Reader& in, const Call& call) {
  std::vector<Ref> inputs;
  const auto read = [&](int field) {
    if (field != Tff::CreateStruct::kElementFieldNumber) return;
    inputs.emplace_back();
    in.Each(Tff::CreateStruct::Element::kValueRefFieldNumber, [&] { inputs.back() = ReadRef(in); });
  };
  MUSTER_ASSIGN_OR_RETURN(const auto session,
                          ReadFields(sessions, in, Tff::CreateStruct::kExecutorFieldNumber, read));
  return Create(*session, {Names(), std::move(inputs)}, *call);
}

absl::Status CreateSelection(const Sessions& sessions, Reader& in, const Call& call) {
  using Wire = Tff::CreateSelection;
  Ref source = 0;
  int64_t index = 0;
  const auto read = [&](int field) {
    if (field == Wire::kSourceRefFieldNumber) source = ReadRef(in);
    if (field == Wire::kIndexFieldNumber) index = in.Signed();
  };
  MUSTER_ASSIGN_OR_RETURN(const auto session,
                          ReadFields(sessions, in, Wire::kExecutorFieldNumber, read));
  if (index < 0) return InvalidArgument("a selection has the negative index ", index);
  return Create(*session, {Selector(static_cast<size_t>(index)), {source}}, *call);
}

// Whether it has no sequence to list, and no more parts than `parts_left`.
bool IsQuickToWrite(const Value& value, int& parts_left) {
  if (--parts_left < 0 || value.is_sequence()) return false;
  const auto is_quick = [&](const Value& part) { return IsQuickToWrite(part, parts_left); };
  if (value.is_tuple()) return std::ranges::all_of(value.elements(), is_quick);
  return !value.is_federated() || std::ranges::all_of(value.members(), is_quick);
}

void ReplyWithValue(const SessionTable& sessions, Session& session, const Value& value,
                    ServerCall& call) {
  absl::StatusOr<Rope> message = Encode([&](Writer& out) {
    out.Message(Tff::Computed::kValueFieldNumber, [&] {
      WriteTffResult(out, value, session.num_clients(), session.Learn({}),
                     sessions.options().engine, call.over());
    });
  });
  call.Reply(message.ok() ? std::move(message) : ForTff(message.status()));
}

absl::Status ComputeValue(const Sessions& sessions, Reader& in, const Call& call) {
  Ref ref = 0;
  const auto read = [&](int field) {
    if (field == Tff::Compute::kValueRefFieldNumber) ref = ReadRef(in);
  };
  MUSTER_ASSIGN_OR_RETURN(const auto session,
                          ReadFields(sessions, in, Tff::Compute::kExecutorFieldNumber, read));
  auto reply = [sessions, session, call](const absl::StatusOr<Value>& value) {
    if (!value.ok()) return call->End(ForTff(value.status()));
    // This may be the network thread, which every other call needs.
    int parts_left = kMostPartsWrittenInPlace;
    if (IsQuickToWrite(*value, parts_left))
      return ReplyWithValue(*sessions, *session, *value, *call);
    Scheduler::Default()->PostBlocking([sessions, session, call, value = *value, busy = Busy()] {
      ReplyWithValue(*sessions, *session, value, *call);
    });
  };
  const auto compute = [&](const CancelToken& stop) { return session->Compute(ref, stop); };
  RunComputation(call->over(), absl::InfiniteFuture(), compute).OnReady(std::move(reply));
  return absl::OkStatus();
}

// TFF's client may dispose of a value twice, and after its executor.
absl::Status Dispose(const Sessions& sessions, Reader& in, const Call& call) {
  std::vector<Ref> refs;
  const auto session = ReadFields(sessions, in, Tff::Dispose::kExecutorFieldNumber, [&](int field) {
    if (field != Tff::Dispose::kValueRefFieldNumber) return;
    in.Try([&] { refs.push_back(ReadRef(in)); }).IgnoreError();
  });
  MUSTER_RETURN_IF_ERROR(in.status());
  if (session.ok()) (*session)->Dispose(refs).IgnoreError();
  call->Reply(Rope());
  return absl::OkStatus();
}

absl::Status DisposeExecutor(const Sessions& sessions, Reader& in, const Call& call) {
  std::string id;
  in.Each(Tff::DisposeExecutor::kExecutorFieldNumber, [&] { id = ReadId(in); });
  MUSTER_RETURN_IF_ERROR(in.status());
  sessions->Close(id, SessionLost("the executor was disposed of")).IgnoreError();
  call->Reply(Rope());
  return absl::OkStatus();
}

}  // namespace

Service MakeTffService(const Sessions& sessions) {
  const auto method = [&](std::string name,
                          absl::Status (*serve)(const Sessions&, Reader&, const Call&)) {
    return UnaryMethod(std::move(name), [sessions, serve](Reader& in, const Call& call) {
      return ForTff(serve(sessions, in, call));
    });
  };
  return {std::string(kExecutorGroup),
          {method("GetExecutor", GetExecutor), method("CreateValue", CreateValue),
           method("CreateCall", CreateCall), method("CreateStruct", CreateStruct),
           method("CreateSelection", CreateSelection), method("Compute", ComputeValue),
           method("Dispose", Dispose), method("DisposeExecutor", DisposeExecutor)}};
}

}  // namespace muster::internal
