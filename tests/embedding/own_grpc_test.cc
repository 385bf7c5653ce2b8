// Muster's services on the host's gRPC server, and its drivers on the host's channels.

#include <grpcpp/grpcpp.h>
#include <grpcpp/support/server_interceptor.h>

#include <atomic>
#include <latch>

#include "muster/base/text.h"
#include "muster/cluster/worker.h"
#include "muster/executors/context.h"
#include "muster/service/grpc.h"
#include "muster/serving/client.h"
#include "muster/serving/server.h"
#include "tests/executors/support/calls.h"
#include "tests/executors/support/contract.h"
#include "tests/support/certificates.h"
#include "tests/support/eventually.h"
#include "tests/support/files.h"

namespace muster::testing {
namespace {

namespace hooks = grpc::experimental;
using Hook = hooks::InterceptionHookPoints;

// Adds a token to each call.
struct SendToken final : hooks::Interceptor, hooks::ClientInterceptorFactoryInterface {
  hooks::Interceptor* CreateClientInterceptor(hooks::ClientRpcInfo* /*call*/) override {
    return new SendToken;
  }
  void Intercept(hooks::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(Hook::PRE_SEND_INITIAL_METADATA)) {
      batch->GetSendInitialMetadata()->emplace("token", "sesame");
    }
    batch->Proceed();
  }
};

// Admits only the calls that have it.
struct CheckToken final : grpc::AuthMetadataProcessor {
  grpc::Status Process(const InputMetadata& metadata, grpc::AuthContext* /*context*/,
                       OutputMetadata* /*consumed*/, OutputMetadata* /*response*/) override {
    const auto token = metadata.find("token");
    if (token != metadata.end() && token->second == "sesame") return grpc::Status::OK;
    return {grpc::UNAUTHENTICATED, "no token"};
  }
};

struct CountCalls final : hooks::Interceptor, hooks::ServerInterceptorFactoryInterface {
  explicit CountCalls(std::atomic<int>& calls) : calls(calls) {}
  hooks::Interceptor* CreateServerInterceptor(hooks::ServerRpcInfo* /*call*/) override {
    return new CountCalls(calls);
  }
  void Intercept(hooks::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(Hook::POST_RECV_INITIAL_METADATA)) ++calls;
    batch->Proceed();
  }
  std::atomic<int>& calls;
};

// A server with TLS, a check of tokens and an interceptor, none of them Muster's.
struct Host {
  Host() {
    const TlsOptions files = Tls("server", "");
    grpc::SslServerCredentialsOptions options;
    options.pem_key_cert_pairs = {{ReadBytes(files.key_file), ReadBytes(files.certificate_file)}};
    const auto credentials = grpc::SslServerCredentials(options);
    credentials->SetAuthMetadataProcessor(std::make_shared<CheckToken>());
    builder.AddListeningPort("127.0.0.1:0", credentials, &port);
    std::vector<std::unique_ptr<hooks::ServerInterceptorFactoryInterface>> interceptors;
    interceptors.push_back(std::make_unique<CountCalls>(calls));
    builder.experimental().SetInterceptorCreators(std::move(interceptors));
  }

  ~Host() { Stop(); }

  // Without a deadline, gRPC 1.51 may wait for ever for a call that arrives as the shutdown begins.
  void Stop() {
    if (server) server->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(10));
    server.reset();
  }

  void Start() {
    server = builder.BuildAndStart();
    REQUIRE(server != nullptr);
  }

  std::shared_ptr<grpc::Channel> Channel(bool with_token = true) const {
    std::vector<std::unique_ptr<hooks::ClientInterceptorFactoryInterface>> interceptors;
    if (with_token) interceptors.push_back(std::make_unique<SendToken>());
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    return hooks::CreateCustomChannelWithInterceptors(
        Concat("ipv4:127.0.0.1:", port), grpc::SslCredentials({ReadBytes(Tls("", "ca").ca_file)}),
        arguments, std::move(interceptors));
  }

  std::atomic<int> calls = 0;
  int port = 0;
  grpc::ServerBuilder builder;
  std::unique_ptr<grpc::Server> server;
};

std::shared_ptr<ExecutorFactory> Local() { return Must(MakeLocalExecutorFactory()); }
Computation Sum() { return Function("{int32}@CLIENTS", FederatedSum); }

TEST_CASE("Executors are served and driven with the host's credentials and interceptors") {
  const RemoteOptions options{
      .mode = GENERATE(RemoteMode::kStreaming, RemoteMode::kRequestReply, RemoteMode::kTff)};
  Host host;
  Must(AddExecutorService(host.builder, Local()));
  Must(AddTffService(host.builder, Local()));
  host.Start();

  const Context context(Must(MakeRemoteExecutorFactory(host.Channel(), options)));
  CHECK(Must(context.Invoke(Sum(), Numbers(5))) == Value::AtServer(10));
  CHECK(host.calls > 0);

  const Context stranger(Must(MakeRemoteExecutorFactory({host.Channel(false), "main"}, options)));
  CHECK_THAT(std::string(stranger.Invoke(Sum(), Numbers(5)).status().message()),
             Catch::Contains("no token") && Catch::Contains("main"));
}

TEST_CASE("An executor on the host's channel keeps the contract, and gRPC's limit on messages") {
  Host host;
  Must(AddExecutorService(host.builder, Local()));
  host.Start();
  const RemoteOptions options{.mode = GENERATE(RemoteMode::kStreaming, RemoteMode::kRequestReply)};
  const bool in_process = options.mode == RemoteMode::kStreaming && GENERATE(true, false);
  const auto channel = in_process ? host.server->InProcessChannel({}) : host.Channel();
  const auto remote = Must(MakeRemoteExecutor(channel, options, {{Placement::kClients, 3}}));
  CheckExecutorContract(*remote, {.num_clients = 3});
  const Value large = Tensor::Vector<float>(std::vector(2 << 20, 1.5F));
  CHECK(Must(remote->Compute(remote->CreateValue(large)).Wait()) == large);
}

TEST_CASE("A pool runs on the host's channels, and outlives one of its servers") {
  std::array<Host, 2> hosts;
  for (Host& host : hosts) {
    Must(AddExecutorService(host.builder, Local()));
    host.Start();
  }
  const Context pool(Must(ConnectChannelPool({hosts[0].Channel(), hosts[1].Channel()}, {},
                                             {.faults = {.patience = absl::ZeroDuration()}})));
  CHECK(Must(pool.Invoke(Sum(), Numbers(100))) == Value::AtServer(4950));
  CHECK(Eventually([&] { return hosts[0].calls > 0 && hosts[1].calls > 0; }));

  // Each of these would wait for ever if the pool's stream stayed open.
  hosts[0].server.reset();
  CHECK(Must(pool.Invoke(Sum(), Numbers(100))) == Value::AtServer(4950));
  hosts[1].server->Shutdown();
  CHECK_ERROR(pool.Invoke(Sum(), Numbers(100)), kAborted, "channel 0", "channel 1");
}

TEST_CASE("The host's shutdown ends a computation that would never end") {
  Host host;
  Must(AddExecutorService(host.builder, Local()));
  host.Start();
  const RemoteOptions options{.mode = GENERATE(RemoteMode::kStreaming, RemoteMode::kRequestReply)};
  const auto remote = Must(MakeRemoteExecutor(host.Channel(), options));
  Pending<Value> endless =
      remote->Compute(CallOn(*remote, Function("int32", Endless), {remote->CreateValue(1)}));
  CHECK(Must(remote->Compute(remote->CreateValue(2)).Wait()) == Value(2));
  host.Stop();
  CHECK_ERROR(std::move(endless).Wait(), kUnavailable, "the server is stopping");
}

TEST_CASE("Functions are served on the host's server, and called on its channel") {
  std::latch entered(1);
  serving::Server functions({});
  Must(functions.BindGraph("twice", "(int32)", [](const Expr& x) { return 2 * x; }));
  Must(functions.Bind("wait", "()", [&](const std::vector<Value>&, const CancelToken& cancel) {
    entered.count_down();
    Eventually([&] { return cancel.cancelled(); });
    return Value();
  }));
  Host host;
  Must(AddService(host.builder, Must(functions.MakeService())));
  host.Start();
  CHECK_ERROR(serving::Client::Connect(host.Channel()), kUnavailable, "server closed");

  Must(functions.Start());
  CHECK_ERROR(functions.MakeService(), kFailedPrecondition, "while the server runs");
  CHECK_ERROR(serving::Client::Connect(host.Channel(false)), kUnavailable, "no token");
  const auto client = Must(serving::Client::Connect(host.Channel()));
  CHECK(Must(client->Call("twice", {21})) == Value(42));

  functions.Shutdown();
  CHECK_ERROR(client->Call("twice", {21}), kUnavailable, "server closed");
  Must(functions.Start());
  Pending<Value> waiting = client->CallAsync("wait");
  entered.wait();
  host.Stop();
  CHECK_ERROR(std::move(waiting).Wait(), kUnavailable, "server closed");
}

TEST_CASE("A cluster's worker is served on the host's server") {
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  Must(AddService(builder, Must(cluster::MakeWorkerService({}))));
  const auto server = builder.BuildAndStart();
  const Graph graph({{"x", "Placeholder", {}, {{"dtype", DType::kInt32}}}, {"y", "Neg", {"x"}}});
  const auto session = Must(cluster::Session::Connect(Concat("127.0.0.1:", port), graph));
  CHECK(Must(session->Run({{"x", Tensor::Scalar(7)}}, {"y"}))[0].scalar<int32_t>() == -7);
  server->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(10));
}

TEST_CASE("What Muster could not honour on the host's gRPC is refused") {
  Host host;
  CHECK_ERROR(AddExecutorService(host.builder, nullptr), kInvalidArgument, "factory");
  CHECK_ERROR(AddExecutorService(host.builder, Local(), {.own_user_only = true}), kInvalidArgument,
              "own_user_only");
  CHECK_ERROR(AddTffService(host.builder, Local(), {.tls = Tls("server", "ca")}), kInvalidArgument,
              "tls");
  CHECK_ERROR(MakeRemoteExecutor(std::shared_ptr<grpc::Channel>()), kInvalidArgument, "null");
  CHECK_ERROR(MakeRemoteExecutor(host.Channel(), {.tls = Tls("", "ca")}), kInvalidArgument, "tls");

  // Neither a builder that is never used, nor one that fails, keeps anything running.
  Must(AddExecutorService(host.builder, Local()));
  if (GENERATE(true, false)) {
    Must(AddExecutorService(host.builder, Local()));
    CHECK(host.builder.BuildAndStart() == nullptr);
  }
}

}  // namespace
}  // namespace muster::testing
