// Serves Muster's executors beside a service of its own, and checks that nothing else has changed.
#include <google/protobuf/descriptor.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <future>
#include <iostream>

#include "greeter.grpc.pb.h"
#include "grpc/health/v1/health.pb.h"
#include "muster/builder/builder.h"
#include "muster/executors/context.h"
#include "muster/proto/status.pb.h"
#include "muster/service/grpc.h"

namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

class Greeter final : public host::Greeter::Service {
  grpc::Status Greet(grpc::ServerContext* /*context*/, const host::Text* name,
                     host::Text* greeting) override {
    greeting->set_text("Hello, " + name->text());
    return grpc::Status::OK;
  }
};

std::shared_ptr<grpc::Channel> Dial(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel("ipv4:" + address, grpc::InsecureChannelCredentials(),
                                   arguments);
}

// Sends an empty request.
template <typename Response>
grpc::Status Call(const std::shared_ptr<grpc::Channel>& channel, const std::string& method,
                  Response& response) {
  grpc::ClientContext context;
  const HealthCheckRequest empty;
  std::promise<grpc::Status> done;
  grpc::TemplatedGenericStub<HealthCheckRequest, Response> stub(channel);
  stub.UnaryCall(&context, method, {}, &empty, &response,
                 [&](const grpc::Status& status) { done.set_value(status); });
  return done.get_future().get();
}

bool IsHealthy(const std::shared_ptr<grpc::Channel>& channel) {
  HealthCheckResponse response;
  return Call(channel, "/grpc.health.v1.Health/Check", response).ok() &&
         response.status() == HealthCheckResponse::SERVING;
}

bool HasReflection(const std::shared_ptr<grpc::Channel>& channel) {
  HealthCheckRequest ignored;
  return Call(channel, "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", ignored)
      .ok();
}

bool Greets(const std::shared_ptr<grpc::Channel>& channel) {
  grpc::ClientContext context;
  host::Text name;
  name.set_text("Ada");
  host::Text greeting;
  return host::Greeter::NewStub(channel)->Greet(&context, name, &greeting).ok() &&
         greeting.text() == "Hello, Ada";
}

bool Sums(const std::shared_ptr<grpc::Channel>& channel) {
  const auto sum = muster::Build("{int32}@CLIENTS", muster::FederatedSum).value();
  const muster::Context context(muster::MakeRemoteExecutorFactory(channel).value());
  return context.Invoke(sum, muster::Value::AtClients({1, 2, 3})).value() ==
         muster::Value::AtServer(6);
}

bool IsRegistered(const std::string& symbol) {
  return google::protobuf::DescriptorPool::generated_pool()->FindFileContainingSymbol(symbol) !=
         nullptr;
}

}  // namespace

int CheckHost(bool has_reflection) {
  grpc::EnableDefaultHealthCheckService(true);
  const auto factory = muster::MakeLocalExecutorFactory().value();
  const auto musters_server = muster::Server::Start(factory, {.address = "127.0.0.1:0"}).value();

  Greeter greeter;
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.RegisterService(&greeter);
  const absl::Status added = muster::AddExecutorService(builder, factory);
  const auto own_server = builder.BuildAndStart();

  const auto own = Dial("127.0.0.1:" + std::to_string(port));
  const auto musters = Dial(musters_server->address());
  muster::v1::ProcessStatus status;
  const std::pair<const char*, bool> checks[] = {
      {"the host's server has both services", added.ok() && Greets(own) && Sums(own)},
      {"the host's server has its health checks", IsHealthy(own)},
      {"the host's server has reflection only if the host chose that",
       HasReflection(own) == has_reflection},
      {"Muster's server has its own services",
       Sums(musters) && IsHealthy(musters) && HasReflection(musters)},
      {"a generated class reads Muster's status",
       Call(musters, "/muster.v1.StatusService/GetStatus", status).ok() && status.threads() > 0},
      {"only the host's messages are registered",
       IsRegistered("tensorflow_federated.v0.ExecutorGroup") && !IsRegistered("muster.v1.Value")}};
  int failures = 0;
  for (const auto& [claim, holds] : checks) {
    if (!holds) std::cerr << "It is not so that " << claim << '\n';
    failures += holds ? 0 : 1;
  }
  own_server->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(10));
  return failures;
}
