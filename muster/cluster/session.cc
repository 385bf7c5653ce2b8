#include "muster/cluster/session.h"

#include "muster/cluster/master/master.h"
#include "muster/cluster/master/remote_master.h"

namespace muster::cluster {
namespace {

absl::StatusOr<std::vector<Tensor>> TensorsOf(Pending<internal::StepResult> step) {
  MUSTER_ASSIGN_OR_RETURN(internal::StepResult result, std::move(step).Wait());
  return std::move(result.tensors);
}

}  // namespace

Callable::Callable(std::shared_ptr<internal::SessionCore> session, uint64_t handle)
    : session_(std::move(session)), handle_(handle) {}

Callable::~Callable() { session_->ReleaseCallable(handle_); }

absl::StatusOr<std::vector<Tensor>> Callable::Run(std::vector<Tensor> feeds,
                                                  const CancelToken& cancel) {
  return TensorsOf(session_->RunCallable(handle_, std::move(feeds), cancel));
}

PartialRun::PartialRun(std::shared_ptr<internal::SessionCore> session, std::string handle)
    : session_(std::move(session)), handle_(std::move(handle)) {}

PartialRun::~PartialRun() { session_->AbandonPartialRun(handle_); }

absl::StatusOr<std::vector<Tensor>> PartialRun::Run(Feeds feeds, std::vector<std::string> fetches,
                                                    const CancelToken& cancel) {
  return TensorsOf(session_->Run(
      {.feeds = std::move(feeds), .fetches = std::move(fetches), .partial_run = handle_}, cancel));
}

absl::StatusOr<std::unique_ptr<Session>> Session::InProcess(const Graph& graph,
                                                            const SessionOptions& options,
                                                            const DeviceOptions& devices) {
  if (!options.cluster.jobs.empty()) {
    return InvalidArgument("a session with a cluster needs one of its members as its master");
  }
  MUSTER_ASSIGN_OR_RETURN(auto host, internal::Host::Create({.devices = devices}));
  MUSTER_ASSIGN_OR_RETURN(auto master,
                          internal::Master::Open(std::move(host), graph, options, "").Wait());
  return std::unique_ptr<Session>(new Session(std::move(master)));
}

absl::StatusOr<std::unique_ptr<Session>> Session::Connect(const std::string& address,
                                                          const Graph& graph,
                                                          const SessionOptions& options,
                                                          const RemoteOptions& remote) {
  MUSTER_ASSIGN_OR_RETURN(auto core, internal::OpenRemoteSession(address, graph, options, remote));
  return std::unique_ptr<Session>(new Session(std::move(core)));
}

absl::Status Session::Reset(const std::string& address, const std::vector<std::string>& containers,
                            const RemoteOptions& remote) {
  return internal::ResetRemote(address, containers, remote);
}

Session::Session(std::shared_ptr<internal::SessionCore> core) : core_(std::move(core)) {}

Session::~Session() { Close().IgnoreError(); }

absl::Status Session::Extend(const Graph& addition) {
  return core_->Extend(addition, std::nullopt).Wait().status();
}

absl::StatusOr<std::vector<Tensor>> Session::Run(Feeds feeds, std::vector<std::string> fetches,
                                                 std::vector<std::string> targets,
                                                 const RunOptions& options) {
  internal::StepRequest request{std::move(feeds),
                                std::move(fetches),
                                std::move(targets),
                                {.traced = options.trace != nullptr}};
  MUSTER_ASSIGN_OR_RETURN(internal::StepResult result,
                          core_->Run(std::move(request), options.cancel).Wait());
  if (options.trace != nullptr) *options.trace = std::move(result.trace);
  return std::move(result.tensors);
}

absl::StatusOr<std::unique_ptr<Callable>> Session::MakeCallable(std::vector<std::string> feeds,
                                                                std::vector<std::string> fetches,
                                                                std::vector<std::string> targets) {
  internal::CallableSpec spec{{std::move(feeds), std::move(fetches), std::move(targets)}};
  MUSTER_ASSIGN_OR_RETURN(const uint64_t handle, core_->MakeCallable(std::move(spec)).Wait());
  return std::unique_ptr<Callable>(new Callable(core_, handle));
}

absl::StatusOr<std::unique_ptr<PartialRun>> Session::StartPartialRun(
    std::vector<std::string> feeds, std::vector<std::string> fetches,
    std::vector<std::string> targets) {
  MUSTER_ASSIGN_OR_RETURN(
      std::string handle,
      core_->SetUpPartialRun({std::move(feeds), std::move(fetches), std::move(targets)}).Wait());
  return std::unique_ptr<PartialRun>(new PartialRun(core_, std::move(handle)));
}

absl::StatusOr<std::vector<std::string>> Session::ListDevices() {
  MUSTER_ASSIGN_OR_RETURN(internal::DeviceList list, core_->ListDevices().Wait());
  list.local.insert(list.local.end(), list.remote.begin(), list.remote.end());
  return std::move(list.local);
}

absl::Status Session::Close() { return core_->Close().Wait().status(); }

}  // namespace muster::cluster
