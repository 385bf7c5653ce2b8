#include "muster/cluster/master/remote_master.h"

#include <atomic>
#include <mutex>
#include <utility>

#include "muster/cluster/master/master_codec.h"
#include "muster/proto/cluster_service.fields.h"
#include "muster/proto/master_service.fields.h"
#include "muster/service/support/connect_options.h"

namespace muster::cluster::internal {
namespace {

using Proto = tensorflow::MusterMaster;
using Write = absl::FunctionRef<void(Writer&)>;

Nothing ReadNothing(Reader& /*in*/) { return {}; }

// Unary calls on one worker.
class Stub {
 public:
  static absl::StatusOr<Stub> To(std::string_view address, const RemoteOptions& remote) {
    constexpr std::string_view kScheme = "grpc://";
    if (address.starts_with(kScheme)) address.remove_prefix(kScheme.size());
    Stub stub;
    stub.address_ = address;
    MUSTER_ASSIGN_OR_RETURN(ConnectOptions options, ToConnectOptions(stub.address_, remote));
    stub.connection_ = Connection::Make(std::move(options));
    return stub;
  }

  const std::string& address() const { return address_; }

  template <typename Read, typename T = std::invoke_result_t<Read, Reader&>>
  Pending<T> Call(std::string_view method, Write write, Read read,
                  const CancelToken& cancel = {}) const {
    struct Exchange {
      Promise<T> promise;
      absl::StatusOr<T> response = absl::InternalError("the call ended without a response");
      CancelRegistration on_cancel;
    };
    MUSTER_RETURN_IF_ERROR(cancel.status());
    MUSTER_ASSIGN_OR_RETURN(Rope request, Encode(write));
    const auto exchange = std::make_shared<Exchange>();
    Pending<T> result = exchange->promise.pending();
    const std::shared_ptr<ClientCall> call = connection_->Start(
        method, {std::move(request)}, Connection::Requests::kAllGiven, absl::InfiniteFuture(),
        {[exchange, read = std::move(read)](const Received& message) {
           exchange->response = Decode(message.pieces, read);
         },
         [exchange, cancel, address = address_](const ClientCall::Outcome& outcome) {
           if (outcome.status.ok()) return exchange->promise.Set(std::move(exchange->response));
           if (cancel.cancelled()) return exchange->promise.Set(cancel.status());
           exchange->promise.Set(outcome.from_muster
                                     ? outcome.status
                                     : Annotate(outcome.status, "the master at ", address));
         }});
    exchange->on_cancel = cancel.OnCancel([call] { call->Cancel(); });
    return result;
  }

 private:
  std::string address_;
  std::shared_ptr<Connection> connection_;
};

class RemoteMaster final : public SessionCore {
 public:
  RemoteMaster(Stub stub, std::string session, int64_t version)
      : stub_(std::move(stub)), session_(std::move(session)), version_(version) {
    // Its outcome is of no account: TensorFlow's server does not know the method.
    (void)stub_.Call(
        "muster.v1.ClusterService/Hold", [&](Writer& out) { WriteHandles(out, ""); }, ReadNothing,
        released_.token());
  }
  ~RemoteMaster() override { released_.Cancel(); }

  // Blocks, since each extension must name the version that the last one gave.
  Pending<int64_t> Extend(Graph addition, std::optional<int64_t> version) override {
    const std::lock_guard lock(extending_);
    const auto write = [&](Writer& out) {
      out.Text(Proto::Extend::kSessionFieldNumber, session_);
      out.Message(Proto::Extend::kGraphFieldNumber, [&] { WriteGraph(out, addition); });
      out.Number(Proto::Extend::kVersionFieldNumber, version.value_or(version_));
    };
    MUSTER_ASSIGN_OR_RETURN(
        version_,
        Call("ExtendSession", write, NumberIn(Proto::Extended::kVersionFieldNumber)).Wait());
    return version_;
  }

  Pending<StepResult> Run(StepRequest step, const CancelToken& cancel) override {
    const RunRequest request{session_, std::move(step), true};
    return Call(
        "RunStep", [&](Writer& out) { WriteRun(out, request); },
        [fetches = request.step.fetches](Reader& in) { return ReadRan(in, fetches); }, cancel);
  }

  Pending<uint64_t> MakeCallable(CallableSpec spec) override {
    const auto write = [&](Writer& out) {
      out.Text(Proto::MakeCallable::kSessionFieldNumber, session_);
      out.Message(Proto::MakeCallable::kCallableFieldNumber, [&] { WriteCallable(out, spec.cut); });
    };
    return Call("MakeCallable", write, NumberIn(Proto::MadeCallable::kCallableFieldNumber));
  }

  Pending<StepResult> RunCallable(uint64_t callable, std::vector<Tensor> feeds,
                                  const CancelToken& cancel) override {
    return Call(
        "RunCallable", [&](Writer& out) { WriteUse(out, callable, feeds); }, ReadCalled, cancel);
  }

  void ReleaseCallable(uint64_t callable) override {
    (void)Call("ReleaseCallable", [&](Writer& out) { WriteUse(out, callable, {}); }, ReadNothing);
  }

  Pending<std::string> SetUpPartialRun(GraphCut cut) override {
    const auto write = [&](Writer& out) {
      out.Text(Proto::SetUp::kSessionFieldNumber, session_);
      WriteTexts(out, Proto::SetUp::kFeedFieldNumber, cut.feeds);
      WriteTexts(out, Proto::SetUp::kFetchFieldNumber, cut.fetches);
      WriteTexts(out, Proto::SetUp::kTargetFieldNumber, cut.targets);
    };
    return Call("PartialRunSetup", write,
                [](Reader& in) { return in.TextOf(Proto::WasSetUp::kPartialRunFieldNumber); });
  }

  void AbandonPartialRun(const std::string& partial_run) override {
    if (closed_) return;
    (void)stub_.Call(
        "muster.v1.ClusterService/AbandonPartialRun",
        [&](Writer& out) { WriteHandles(out, partial_run); }, ReadNothing);
  }

  Pending<DeviceList> ListDevices() override {
    return Call("ListDevices", [&](Writer& out) { WriteSession(out); }, ReadDevices);
  }

  Pending<Nothing> Close() override {
    if (closed_.exchange(true)) return Nothing();
    return stub_.Call(
        "tensorflow.MasterService/CloseSession", [&](Writer& out) { WriteSession(out); },
        ReadNothing);
  }

 private:
  struct NumberIn {
    explicit NumberIn(int field) : field(field) {}
    uint64_t operator()(Reader& in) const {
      uint64_t number = 0;
      in.Each(field, [&] { number = in.Unsigned(); });
      return number;
    }
    int field;
  };

  template <typename Read>
  Pending<std::invoke_result_t<Read, Reader&>> Call(std::string_view method, Write write, Read read,
                                                    const CancelToken& cancel = {}) const {
    if (closed_) return SessionClosed();
    return stub_.Call(Concat("tensorflow.MasterService/", method), write, std::move(read), cancel);
  }

  void WriteSession(Writer& out) const {
    out.Text(Proto::InSession::kSessionFieldNumber, session_);
  }

  void WriteHandles(Writer& out, const std::string& partial_run) const {
    out.Text(v1::ClusterHandle::kSessionFieldNumber, session_);
    out.TextUnlessEmpty(v1::ClusterHandle::kPartialRunFieldNumber, partial_run);
  }

  void WriteUse(Writer& out, uint64_t callable, const std::vector<Tensor>& feeds) const {
    out.Text(Proto::UseCallable::kSessionFieldNumber, session_);
    out.Number(Proto::UseCallable::kCallableFieldNumber, callable);
    for (const Tensor& feed : feeds) {
      out.Message(Proto::UseCallable::kFeedFieldNumber, [&] { WriteTensorProto(out, feed); });
    }
  }

  const Stub stub_;
  const std::string session_;
  const CancelSource released_;
  std::atomic<bool> closed_ = false;
  std::mutex extending_;
  int64_t version_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<SessionCore>> OpenRemoteSession(const std::string& address,
                                                               const Graph& graph,
                                                               const SessionOptions& options,
                                                               const RemoteOptions& remote) {
  MUSTER_ASSIGN_OR_RETURN(Stub stub, Stub::To(address, remote));
  const auto write = [&](Writer& out) {
    WriteCreate(out, {graph, options, "grpc://" + stub.address()});
  };
  const auto read = [](Reader& in) {
    std::pair<std::string, int64_t> created;
    for (const int field : in.Fields()) {
      if (field == Proto::Created::kSessionFieldNumber) created.first = in.Text();
      if (field == Proto::Created::kVersionFieldNumber) created.second = in.Signed();
    }
    return created;
  };
  MUSTER_ASSIGN_OR_RETURN(auto created,
                          stub.Call("tensorflow.MasterService/CreateSession", write, read).Wait());
  return std::make_shared<RemoteMaster>(std::move(stub), std::move(created.first), created.second);
}

absl::Status ResetRemote(const std::string& address, const std::vector<std::string>& containers,
                         const RemoteOptions& remote) {
  MUSTER_ASSIGN_OR_RETURN(const Stub stub, Stub::To(address, remote));
  const auto write = [&](Writer& out) {
    WriteTexts(out, Proto::Reset::kContainerFieldNumber, containers);
  };
  return stub.Call("tensorflow.MasterService/Reset", write, ReadNothing).Wait().status();
}

absl::StatusOr<Usage> GetRemoteUsage(const std::string& address, const RemoteOptions& remote) {
  MUSTER_ASSIGN_OR_RETURN(const Stub stub, Stub::To(address, remote));
  const auto read = [](Reader& in) {
    using P = v1::ClusterUsage;
    Usage usage;
    for (const int field : in.Fields()) {
      if (field == P::kSessionsFieldNumber) usage.sessions = in.Signed();
      if (field == P::kTasksFieldNumber) usage.tasks = in.Signed();
      if (field == P::kStepsFieldNumber) usage.steps = in.Signed();
      if (field == P::kPartialRunsFieldNumber) usage.partial_runs = in.Signed();
      if (field == P::kCallsFieldNumber) usage.calls = in.Signed();
    }
    return usage;
  };
  return stub.Call("muster.v1.ClusterService/GetUsage", [](Writer& /*out*/) {}, read).Wait();
}

}  // namespace muster::cluster::internal
