// tensorflow.MasterService.
#include <utility>

#include "muster/cluster/internal/services.h"
#include "muster/cluster/master/master_codec.h"
#include "muster/proto/master_service.fields.h"
#include "muster/rpc/support/unary_method.h"

namespace muster::cluster::internal {
namespace {

using Proto = tensorflow::MusterMaster;
using CallPtr = std::shared_ptr<ServerCall>;
using TablePtr = std::shared_ptr<MasterTable>;
using UsePtr = std::shared_ptr<MasterTable::Use>;

// Fails if reading the request did.
absl::StatusOr<UsePtr> FindSession(const TablePtr& masters, const Reader& in,
                                   const std::string& handle, const CallPtr& call) {
  MUSTER_RETURN_IF_ERROR(in.status());
  return masters->Find(handle, call->peer());
}

// Ends the call with the result, as `write` has it.
template <typename T, typename Write>
absl::Status Respond(const CallPtr& call, UsePtr use, Pending<T> pending, Write write) {
  std::move(pending).OnReady([call, use = std::move(use), write](const absl::StatusOr<T>& result) {
    if (!result.ok()) return call->End(result.status());
    call->Reply(Encode([&](Writer& out) { write(out, *result); }));
  });
  return absl::OkStatus();
}

void WriteNothing(Writer& /*out*/, Nothing /*nothing*/) {}

absl::Status CreateSession(const TablePtr& masters, Reader& in, const CallPtr& call) {
  MUSTER_ASSIGN_OR_RETURN(CreateRequest request, in.Finish(ReadCreate(in)));
  Pending<std::string> handle =
      Master::Open(masters->host(), std::move(request.graph), std::move(request.options),
                   std::move(request.target), call->from_another_user())
          .Then([masters, call](std::shared_ptr<Master> master) -> absl::StatusOr<std::string> {
            MUSTER_RETURN_IF_ERROR(call->over().status());
            return masters->Add(std::move(master), call->peer());
          });
  return Respond(call, nullptr, std::move(handle), [](Writer& out, const std::string& session) {
    out.Text(Proto::Created::kSessionFieldNumber, session);
  });
}

absl::Status ExtendSession(const TablePtr& masters, Reader& in, const CallPtr& call) {
  std::string session;
  Graph graph;
  int64_t version = 0;
  for (const int field : in.Fields()) {
    if (field == Proto::Extend::kSessionFieldNumber) session = in.Text();
    if (field == Proto::Extend::kGraphFieldNumber) graph = ReadGraph(in);
    if (field == Proto::Extend::kVersionFieldNumber) version = in.Signed();
  }
  MUSTER_ASSIGN_OR_RETURN(const UsePtr use, FindSession(masters, in, session, call));
  return Respond(
      call, use, use->master().Extend(std::move(graph), version),
      [](Writer& out, int64_t next) { out.Number(Proto::Extended::kVersionFieldNumber, next); });
}

absl::Status RunStep(const TablePtr& masters, Reader& in, const CallPtr& call) {
  RunRequest request = ReadRun(in);
  MUSTER_ASSIGN_OR_RETURN(const UsePtr use, FindSession(masters, in, request.session, call));
  MUSTER_RETURN_IF_ERROR(use->CheckFirst(request.request_id));
  std::vector<std::string> fetches = request.step.fetches;
  use->master()
      .Run(std::move(request.step), call->over())
      .OnReady([call, use, fetches = std::move(fetches), in_response = request.failure_in_response](
                   const absl::StatusOr<StepResult>& result) {
        if (!result.ok() && !in_response) return call->End(result.status());
        call->Reply(Encode([&](Writer& out) { WriteRan(out, fetches, result); }));
      });
  return absl::OkStatus();
}

absl::Status PartialRunSetup(const TablePtr& masters, Reader& in, const CallPtr& call) {
  std::string session;
  GraphCut cut;
  for (const int field : in.Fields()) {
    if (field == Proto::SetUp::kSessionFieldNumber) session = in.Text();
    if (field == Proto::SetUp::kFeedFieldNumber) cut.feeds.push_back(in.Text());
    if (field == Proto::SetUp::kFetchFieldNumber) cut.fetches.push_back(in.Text());
    if (field == Proto::SetUp::kTargetFieldNumber) cut.targets.push_back(in.Text());
  }
  MUSTER_ASSIGN_OR_RETURN(const UsePtr use, FindSession(masters, in, session, call));
  return Respond(call, use, use->master().SetUpPartialRun(std::move(cut)),
                 [](Writer& out, const std::string& handle) {
                   out.Text(Proto::WasSetUp::kPartialRunFieldNumber, handle);
                 });
}

absl::Status MakeCallable(const TablePtr& masters, Reader& in, const CallPtr& call) {
  std::string session;
  CallableSpec spec;
  for (const int field : in.Fields()) {
    if (field == Proto::MakeCallable::kSessionFieldNumber) session = in.Text();
    if (field == Proto::MakeCallable::kCallableFieldNumber) spec = ReadCallable(in);
  }
  MUSTER_ASSIGN_OR_RETURN(const UsePtr use, FindSession(masters, in, session, call));
  return Respond(call, use, use->master().MakeCallable(std::move(spec)),
                 [](Writer& out, uint64_t callable) {
                   out.Number(Proto::MadeCallable::kCallableFieldNumber, callable);
                 });
}

struct CallableUse {
  explicit CallableUse(Reader& in) {
    using P = Proto::UseCallable;
    for (const int field : in.Fields()) {
      if (field == P::kSessionFieldNumber) session = in.Text();
      if (field == P::kCallableFieldNumber) callable = in.Unsigned();
      if (field == P::kFeedFieldNumber) feeds.push_back(ReadTensorProto(in));
      if (field == P::kRequestIdFieldNumber) request_id = in.Unsigned();
    }
  }

  std::string session;
  uint64_t callable = 0;
  std::vector<Tensor> feeds;
  uint64_t request_id = 0;
};

absl::Status RunCallable(const TablePtr& masters, Reader& in, const CallPtr& call) {
  CallableUse request(in);
  MUSTER_ASSIGN_OR_RETURN(const UsePtr use, FindSession(masters, in, request.session, call));
  MUSTER_RETURN_IF_ERROR(use->CheckFirst(request.request_id));
  use->master()
      .RunCallable(request.callable, std::move(request.feeds), call->over())
      .OnReady([call, use, id = request.request_id](const absl::StatusOr<StepResult>& result) {
        // This response has no place for a failure, so the client repeats the call on UNAVAILABLE.
        use->NoteFailure(id, result.status());
        if (!result.ok()) return call->End(result.status());
        call->Reply(Encode([&](Writer& out) { WriteCalled(out, *result); }));
      });
  return absl::OkStatus();
}

absl::Status ReleaseCallable(const TablePtr& masters, Reader& in, const CallPtr& call) {
  const CallableUse request(in);
  MUSTER_ASSIGN_OR_RETURN(const UsePtr use, FindSession(masters, in, request.session, call));
  use->master().ReleaseCallable(request.callable);
  call->Reply(Rope());
  return absl::OkStatus();
}

// For a request outside any session, which is about the worker's own cluster. The session that
// serves it ends with the last reference to it.
template <typename T, typename Ask>
Pending<T> InPassingSession(const TablePtr& masters, const ServerCall& call, SessionOptions options,
                            Ask ask) {
  return masters->host()->Spawn(
      [masters, options = std::move(options), ask,
       for_another_user = call.from_another_user()]() -> absl::StatusOr<T> {
        MUSTER_ASSIGN_OR_RETURN(
            const std::shared_ptr<Master> master,
            Await(Master::Open(masters->host(), Graph(), options, "", for_another_user)));
        return Await(ask(*master));
      });
}

absl::Status ListDevices(const TablePtr& masters, Reader& in, const CallPtr& call) {
  const std::string session = in.TextOf(Proto::InSession::kSessionFieldNumber);
  if (in.ok() && session.empty()) {
    const auto list = [](Master& master) { return master.ListDevices(); };
    return Respond(call, nullptr, InPassingSession<DeviceList>(masters, *call, {}, list),
                   WriteDevices);
  }
  MUSTER_ASSIGN_OR_RETURN(const UsePtr use, FindSession(masters, in, session, call));
  return Respond(call, use, use->master().ListDevices(), WriteDevices);
}

absl::Status CloseSession(const TablePtr& masters, Reader& in, const CallPtr& call) {
  const std::string session = in.TextOf(Proto::InSession::kSessionFieldNumber);
  MUSTER_RETURN_IF_ERROR(FindSession(masters, in, session, call).status());
  return Respond(call, nullptr, masters->Close(session), WriteNothing);
}

absl::Status Reset(const TablePtr& masters, Reader& in, const CallPtr& call) {
  std::vector<std::string> containers;
  SessionOptions options;
  for (const int field : in.Fields()) {
    if (field == Proto::Reset::kContainerFieldNumber) containers.push_back(in.Text());
    if (field == Proto::Reset::kDeviceFiltersFieldNumber)
      options.device_filters.push_back(in.Text());
  }
  MUSTER_RETURN_IF_ERROR(in.status());
  for (const std::string& filter : options.device_filters) {
    MUSTER_RETURN_IF_ERROR(DeviceName::Parse(filter).status());
  }
  Pending<Nothing> done = masters->host()->Spawn([masters, call, options, containers] {
    // First, since the tasks may have no room for another session, or may be dead.
    for (Pending<Nothing>& closed : masters->CloseAll()) Await(std::move(closed)).IgnoreError();
    const auto reset = [containers](Master& master) { return master.ResetContainers(containers); };
    return Await(InPassingSession<Nothing>(masters, *call, options, reset));
  });
  return Respond(call, nullptr, std::move(done), WriteNothing);
}

}  // namespace

Service MakeMasterService(const std::shared_ptr<MasterTable>& masters) {
  const auto method = [&](std::string name, auto serve) {
    return UnaryMethod(std::move(name), [masters, serve](Reader& in, const CallPtr& call) {
      return serve(masters, in, call);
    });
  };
  return {"tensorflow.MasterService",
          {method("CreateSession", CreateSession), method("ExtendSession", ExtendSession),
           method("RunStep", RunStep), method("PartialRunSetup", PartialRunSetup),
           method("MakeCallable", MakeCallable), method("RunCallable", RunCallable),
           method("ReleaseCallable", ReleaseCallable), method("ListDevices", ListDevices),
           method("CloseSession", CloseSession), method("Reset", Reset)}};
}

}  // namespace muster::cluster::internal
