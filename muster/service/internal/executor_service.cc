// muster.v1.ExecutorService, but for its Execute stream.

#include <utility>

#include "muster/proto/executor_service.fields.h"
#include "muster/rpc/support/failure.h"
#include "muster/service/internal/session_services.h"

namespace muster::internal {
namespace {

using Call = std::shared_ptr<ServerCall>;
using IfNone = SessionTable::IfNone;
using Sessions = std::shared_ptr<SessionTable>;

absl::Status OpenSession(const Sessions& sessions, Reader& in, const Call& call) {
  SessionTerms terms = ReadSessionTerms(in);
  MUSTER_RETURN_IF_ERROR(in.status());
  const absl::Duration lease = GrantLease(*sessions, terms.lease);
  const auto reply = [call, lease](const absl::StatusOr<std::string>& id) {
    if (!id.ok()) return call->End(id.status());
    call->Reply(Encode([&](Writer& out) {
      out.Text(v1::OpenSessionResponse::kSessionFieldNumber, *id);
      out.Double(v1::OpenSessionResponse::kLeaseSecondsFieldNumber, absl::ToDoubleSeconds(lease));
    }));
  };
  return sessions->Open(std::move(terms.cardinalities), lease, reply).status();
}

absl::Status RenewSession(const Sessions& sessions, Reader& in, const Call& call) {
  MUSTER_ASSIGN_OR_RETURN(const std::string id,
                          in.Finish(in.TextOf(v1::SessionRequest::kSessionFieldNumber)));
  MUSTER_ASSIGN_OR_RETURN(const auto session, UseSession(*sessions, id, *call, IfNone::kFail));
  call->Reply(Encode([&](Writer& out) {
    out.Number(v1::RenewSessionResponse::kLiveReferencesFieldNumber, session->references());
  }));
  return absl::OkStatus();
}

absl::Status CloseSession(const Sessions& sessions, Reader& in, const Call& call) {
  MUSTER_ASSIGN_OR_RETURN(const std::string named,
                          in.Finish(in.TextOf(v1::SessionRequest::kSessionFieldNumber)));
  MUSTER_ASSIGN_OR_RETURN(const std::string id, sessions->Identify(named, *call, IfNone::kFail));
  MUSTER_RETURN_IF_ERROR(sessions->Close(id, SessionLost("the driver closed the session")));
  call->Reply(Rope());
  return absl::OkStatus();
}

absl::Status Create(Session& session, Request request, ServerCall& call) {
  if (!request.creation) return InvalidArgument("a value in chunks needs CreateValueInChunks");
  MUSTER_ASSIGN_OR_RETURN(Creation creation, *std::move(request.creation));
  MUSTER_ASSIGN_OR_RETURN(const Ref ref, session.Create(request.ref, std::move(creation)));
  call.Reply(Encode([&](Writer& out) { out.Number(v1::CreateResponse::kRefFieldNumber, ref); }));
  return absl::OkStatus();
}

void ReplyWhole(ServerCall& call, const Value& value) {
  call.Reply(Encode([&](Writer& out) {
    out.Message(v1::ComputeResponse::kValueFieldNumber, [&] { WriteValue(out, value, {}); });
  }));
}

void ReplyInChunks(ServerCall& call, const Value& value) {
  absl::StatusOr<std::vector<Rope>> messages = EncodeResult(0, value);
  messages.ok() ? call.Send(*std::move(messages), absl::OkStatus()) : call.End(messages.status());
}

// A method that takes one request within a session. `reply` is for the result of a Compute.
Service::Method SessionMethod(std::string name, const Sessions& sessions, Verb verb,
                              void (*reply)(ServerCall&, const Value&) = nullptr) {
  return UnaryMethod(std::move(name), [=](Reader& in, const Call& call) -> absl::Status {
    Assembler assembler(AssemblerOptions(*sessions));
    MUSTER_ASSIGN_OR_RETURN(Request request,
                            in.Finish(ReadRequest(in, verb, assembler, sessions->computations())));
    const IfNone if_none = request.creation ? IfNone::kOpen : IfNone::kFail;
    MUSTER_ASSIGN_OR_RETURN(const auto session,
                            UseSession(*sessions, request.session, *call, if_none));
    if (verb == Verb::kCompute) {
      Compute(*session, request, call->over())
          .OnReady([call, reply, session](const absl::StatusOr<Value>& value) {
            value.ok() ? reply(*call, *value) : call->End(value.status());
          });
      return absl::OkStatus();
    }
    if (verb != Verb::kDispose) return Create(*session, std::move(request), *call);
    MUSTER_RETURN_IF_ERROR(session->Dispose(request.disposed));
    call->Reply(Rope());
    return absl::OkStatus();
  });
}

// One call of CreateValueInChunks. Its parts go with it, however it ends.
class Upload : public std::enable_shared_from_this<Upload> {
 public:
  Upload(Sessions sessions, Call call)
      : sessions_(std::move(sessions)),
        call_(std::move(call)),
        assembler_(AssemblerOptions(*sessions_)) {}

  void ReadNext() {
    call_->Read([self = shared_from_this()](const std::optional<Received>& message) {
      if (absl::Status status = self->Take(message); !status.ok()) self->call_->End(status);
    });
  }

 private:
  absl::Status Take(const std::optional<Received>& message) {
    if (!message) return InvalidArgument("the call ended before the value's last chunk");
    MUSTER_ASSIGN_OR_RETURN(Request request, Decode(message->pieces, [&](Reader& in) {
                              return ReadRequest(in, Verb::kCreateValue, assembler_,
                                                 sessions_->computations());
                            }));
    if (!session_) {
      MUSTER_ASSIGN_OR_RETURN(session_,
                              UseSession(*sessions_, request.session, *call_, IfNone::kOpen));
    }
    if (request.creation) return Create(*session_, std::move(request), *call_);
    ReadNext();
    return absl::OkStatus();
  }

  const Sessions sessions_;
  const Call call_;
  Assembler assembler_;
  std::shared_ptr<Session> session_;
};

}  // namespace

Service MakeExecutorService(const Sessions& sessions) {
  return {std::string(kExecutorService),
          {UnaryMethod("OpenSession", std::bind_front(OpenSession, sessions)),
           UnaryMethod("RenewSession", std::bind_front(RenewSession, sessions)),
           UnaryMethod("CloseSession", std::bind_front(CloseSession, sessions)),
           SessionMethod("CreateValue", sessions, Verb::kCreateValue),
           SessionMethod("CreateCall", sessions, Verb::kCreateCall),
           SessionMethod("CreateTuple", sessions, Verb::kCreateTuple),
           SessionMethod("CreateSelection", sessions, Verb::kCreateSelection),
           SessionMethod("Compute", sessions, Verb::kCompute, ReplyWhole),
           SessionMethod("ComputeInChunks", sessions, Verb::kCompute, ReplyInChunks),
           SessionMethod("Dispose", sessions, Verb::kDispose),
           {"CreateValueInChunks",
            [sessions](const Call& call) { std::make_shared<Upload>(sessions, call)->ReadNext(); }},
           {"Execute", std::bind_front(ServeExecute, sessions)}}};
}

}  // namespace muster::internal
