#include <array>
#include <cstring>
#include <limits>
#include <utility>

#include "muster/proto/executor_group.fields.h"
#include "muster/rpc/support/failure.h"
#include "muster/service/internal/driver_sessions.h"
#include "muster/service/internal/messages.h"

namespace muster::internal {
namespace {

using Rpc = UnaryProtocol::Rpc;
using Tff = tensorflow_federated_v0::Tff;

absl::StatusOr<Rpc> MakeRpc(std::string_view service, std::string_view method,
                            absl::FunctionRef<void(Writer&)> write) {
  Rpc rpc{Concat(service, "/", method)};
  MUSTER_ASSIGN_OR_RETURN(rpc.messages.emplace_back(), Encode(write));
  return rpc;
}

// An id is the eight bytes of a reference.
class MusterProtocol final : public UnaryProtocol {
 public:
  absl::StatusOr<Rpc> Open(const Cardinalities& cardinalities) const override {
    return MakeRpc(kExecutorService, "OpenSession",
                   [&](Writer& out) { WriteCardinalities(out, cardinalities); });
  }

  Opened ReadOpened(Reader& in) const override {
    using Response = v1::OpenSessionResponse;
    Opened opened;
    for (const int field : in.Fields()) {
      if (field == Response::kSessionFieldNumber) opened.session = in.Text();
      if (field == Response::kLeaseSecondsFieldNumber) opened.lease = absl::Seconds(in.Double());
    }
    return opened;
  }

  absl::StatusOr<Rpc> Renew(const std::string& session) const override {
    return SessionRpc("RenewSession", session);
  }
  absl::StatusOr<Rpc> Close(const std::string& session) const override {
    return SessionRpc("CloseSession", session);
  }

  absl::StatusOr<Rpc> Create(const std::string& session, Creation creation,
                             std::span<const std::string> input_ids) const override {
    constexpr std::array kMethods = {"CreateValue", "CreateCall", "CreateTuple", "CreateSelection"};
    creation.inputs = ToRefs(input_ids);
    MUSTER_ASSIGN_OR_RETURN(std::vector<Rope> messages, EncodeCreation(session, 0, creation));
    return Rpc{Concat(kExecutorService, "/", kMethods[creation.what.index()],
                      messages.size() > 1 ? "InChunks" : ""),
               std::move(messages)};
  }

  std::string ReadCreated(Reader& in) const override {
    Ref ref = 0;
    in.Each(v1::CreateResponse::kRefFieldNumber, [&] { ref = in.Unsigned(); });
    return {reinterpret_cast<const char*>(&ref), sizeof(ref)};
  }

  absl::StatusOr<Rpc> Dispose(const std::string& session,
                              std::span<const std::string> ids) const override {
    return MakeRpc(kExecutorService, "Dispose",
                   [&](Writer& out) { WriteDispose(out, session, ToRefs(ids)); });
  }

  absl::StatusOr<Rpc> Compute(const std::string& session, const std::string& id) const override {
    return MakeRpc(kExecutorService, "ComputeInChunks", [&](Writer& out) {
      WriteCompute(out, session, ToRefs({&id, 1})[0], 0, absl::InfiniteFuture());
    });
  }

  std::optional<Value> ReadResult(Reader& in, Assembler& assembler) const override {
    Answer answer = ReadAnswer(in, assembler);
    if (!answer.result) return std::nullopt;
    return in.Take(*std::move(answer.result));
  }

  bool LosesSession(const ClientCall::Outcome& outcome) const override {
    const absl::Status& status = outcome.status;
    if (outcome.from_muster) return IsSessionLost(status);
    return !absl::IsCancelled(status) && !absl::IsDeadlineExceeded(status) &&
           !absl::IsResourceExhausted(status);
  }

  bool IsUntyped() const override { return false; }

 private:
  static std::vector<Ref> ToRefs(std::span<const std::string> ids) {
    std::vector<Ref> refs(ids.size());
    for (size_t i = 0; i < ids.size(); ++i) std::memcpy(&refs[i], ids[i].data(), sizeof(Ref));
    return refs;
  }

  static absl::StatusOr<Rpc> SessionRpc(std::string_view method, const std::string& session) {
    return MakeRpc(kExecutorService, method, [&](Writer& out) {
      out.Text(v1::SessionRequest::kSessionFieldNumber, session);
    });
  }
};

class TffProtocol final : public UnaryProtocol {
 public:
  explicit TffProtocol(Dialect dialect) : writing_(WritingFor(dialect)) {}

  absl::StatusOr<Rpc> Open(const Cardinalities& cardinalities) const override {
    Cardinalities with_clients = cardinalities;
    with_clients.emplace(Placement::kClients, 0);
    return MakeRpc(kExecutorGroup, "GetExecutor",
                   [&](Writer& out) { WriteCardinalities(out, with_clients); });
  }

  Opened ReadOpened(Reader& in) const override { return {ReadCreated(in)}; }

  absl::StatusOr<Rpc> Renew(const std::string& /*session*/) const override {
    return Unimplemented("TFF's sessions have no lease");
  }

  absl::StatusOr<Rpc> Close(const std::string& session) const override {
    return MakeRpc(kExecutorGroup, "DisposeExecutor", [&](Writer& out) {
      WriteId(out, Tff::DisposeExecutor::kExecutorFieldNumber, session);
    });
  }

  absl::StatusOr<Rpc> Create(const std::string& session, Creation creation,
                             std::span<const std::string> input_ids) const override {
    if (const auto* const value = std::get_if<Value>(&creation.what)) {
      return CreateValue(session, *value);
    }
    if (const auto* const selector = std::get_if<Selector>(&creation.what)) {
      return CreateSelection(session, input_ids[0], *selector);
    }
    return std::holds_alternative<Names>(creation.what) ? CreateStruct(session, input_ids)
                                                        : CreateCall(session, input_ids);
  }

  std::string ReadCreated(Reader& in) const override {
    std::string id;
    in.Each(Tff::Created::kIdFieldNumber, [&] { id = in.TextOf(Tff::Id::kIdFieldNumber); });
    return id;
  }

  absl::StatusOr<Rpc> Dispose(const std::string& session,
                              std::span<const std::string> ids) const override {
    return MakeRpc(kExecutorGroup, "Dispose", [&](Writer& out) {
      for (const std::string& id : ids) WriteId(out, Tff::Dispose::kValueRefFieldNumber, id);
      WriteId(out, Tff::Dispose::kExecutorFieldNumber, session);
    });
  }

  absl::StatusOr<Rpc> Compute(const std::string& session, const std::string& id) const override {
    return MakeRpc(kExecutorGroup, "Compute", [&](Writer& out) {
      WriteId(out, Tff::Compute::kValueRefFieldNumber, id);
      WriteId(out, Tff::Compute::kExecutorFieldNumber, session);
    });
  }

  std::optional<Value> ReadResult(Reader& in, Assembler& /*assembler*/) const override {
    std::optional<Value> value;
    ValueReading reading{.literals_are_tensors = true};
    in.Each(Tff::Computed::kValueFieldNumber, [&] { value = ReadValue(in, reading); });
    return value;
  }

  bool LosesSession(const ClientCall::Outcome& outcome) const override {
    return absl::IsUnavailable(outcome.status) || absl::IsFailedPrecondition(outcome.status);
  }

  bool IsUntyped() const override { return true; }

 private:
  static void WriteId(Writer& out, int field, const std::string& id) {
    out.Message(field, [&] { out.Text(Tff::Id::kIdFieldNumber, id); });
  }

  absl::StatusOr<Rpc> CreateValue(const std::string& session, const Value& value) const {
    return MakeRpc(kExecutorGroup, "CreateValue", [&](Writer& out) {
      out.Message(Tff::CreateValue::kValueFieldNumber, [&] { WriteValue(out, value, writing_); });
      WriteId(out, Tff::CreateValue::kExecutorFieldNumber, session);
    });
  }

  static absl::StatusOr<Rpc> CreateCall(const std::string& session,
                                        std::span<const std::string> ids) {
    return MakeRpc(kExecutorGroup, "CreateCall", [&](Writer& out) {
      WriteId(out, Tff::CreateCall::kFunctionRefFieldNumber, ids[0]);
      if (ids.size() > 1) WriteId(out, Tff::CreateCall::kArgumentRefFieldNumber, ids[1]);
      WriteId(out, Tff::CreateCall::kExecutorFieldNumber, session);
    });
  }

  static absl::StatusOr<Rpc> CreateStruct(const std::string& session,
                                          std::span<const std::string> ids) {
    return MakeRpc(kExecutorGroup, "CreateStruct", [&](Writer& out) {
      for (const std::string& id : ids) {
        out.Message(Tff::CreateStruct::kElementFieldNumber,
                    [&] { WriteId(out, Tff::CreateStruct::Element::kValueRefFieldNumber, id); });
      }
      WriteId(out, Tff::CreateStruct::kExecutorFieldNumber, session);
    });
  }

  static absl::StatusOr<Rpc> CreateSelection(const std::string& session, const std::string& source,
                                             const Selector& selector) {
    const auto* const index = std::get_if<size_t>(&selector);
    if (index == nullptr) {
      return InvalidArgument("the value is not known to have an element named ",
                             Quote(std::get<std::string>(selector)));
    }
    if (*index > std::numeric_limits<int32_t>::max()) {
      return InvalidArgument("the index ", *index, " is out of range");
    }
    return MakeRpc(kExecutorGroup, "CreateSelection", [&](Writer& out) {
      WriteId(out, Tff::CreateSelection::kSourceRefFieldNumber, source);
      out.Number(Tff::CreateSelection::kIndexFieldNumber, *index);
      WriteId(out, Tff::CreateSelection::kExecutorFieldNumber, session);
    });
  }

  const ValueWriting writing_;
};

}  // namespace

std::unique_ptr<const UnaryProtocol> MakeMusterProtocol() {
  return std::make_unique<MusterProtocol>();
}

std::unique_ptr<const UnaryProtocol> MakeTffProtocol(Dialect dialect) {
  return std::make_unique<TffProtocol>(dialect);
}

}  // namespace muster::internal
