// The manual's C++ on stacks, references and embedding, as it is written there.

#include <grpcpp/grpcpp.h>

#include <map>

#include "muster/base/logging.h"
#include "muster/builder/builder.h"
#include "muster/cluster/worker.h"
#include "muster/executors/call_origin.h"
#include "muster/executors/context.h"
#include "muster/executors/data_resolver.h"
#include "muster/executors/layers.h"
#include "muster/kernels/standard_ops.h"
#include "muster/service/grpc.h"
#include "muster/service/worker_pool.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

#include "executors_2.inc"

Computation Sum() { return Must(Build("{int32}@CLIENTS", FederatedSum)); }

TEST_CASE("The composing executor of the manual has twelve clients") {
#include "executors_1.inc"
  CHECK(clients == Value::AtServer(12));
}

TEST_CASE("The layer of the manual leaves a client out") {
  // A federating executor asks its clients' child for nothing but the direct caller.
  struct Layer final : Executor {
    Handle CreateValue(Value) override { return {}; }
    Handle CreateCall(Handle, std::optional<Handle>, const CallOptions&) override { return {}; }
    Handle CreateTuple(std::vector<Handle>, Names) override { return {}; }
    Handle CreateSelection(Handle, Selector) override { return {}; }
    Pending<Value> Compute(Handle, const CancelToken&) override {
      return absl::InternalError("unused");
    }
    std::shared_ptr<DirectCaller> direct_caller() override { return caller; }
    std::shared_ptr<LeaveOut> caller = std::make_shared<LeaveOut>();
  };
  const auto local = MakeLambdaExecutor(MakeEagerExecutor());
  const auto layer = std::make_shared<Layer>();
  layer->caller->child = local->direct_caller();
  layer->caller->banned = 1;
  const auto stack = MakeLambdaExecutor(MakeFederatingExecutor(local, layer, {.num_clients = 3}));
  const Handle members = stack->CreateValue(Value::AtClients({1, 20, 300}));
  CHECK(Must(stack->Compute(stack->CreateCall(stack->CreateValue(Sum()), members)).Wait()) ==
        Value::AtServer(301));
}

TEST_CASE("The resolver of the manual serves a pool") {
#include "pools_1.inc"
  CHECK(Must(oldest) == Value::AtServer(45));
}

TEST_CASE("The task of the manual starts") {
  const auto ops = StandardOps();
#include "cluster_2.inc"
  CHECK(Must(cluster::GetUsage(task->address())) == cluster::Usage());
}

TEST_CASE("The server, the channel and the log of the manual work together") {
  const auto server_credentials = grpc::InsecureServerCredentials();
  const auto channel_credentials = grpc::InsecureChannelCredentials();
  int port = 0;
#include "embedding_1.inc"
  const std::string address = Concat("ipv4:127.0.0.1:", port);
  const Computation round = Sum();
  const Value argument = Value::AtClients({1, 2});
#include "embedding_2.inc"
  CHECK(Must(result) == Value::AtServer(3));

  std::string logged;
  const auto my_log = [&](std::string_view line) { logged += line; };
#include "embedding_3.inc"
  server->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(10));
  const Context pool(
      Must(ConnectChannelPool({{channel, "mine"}}, {}, {.faults = {.patience = {}}})));
  CHECK_ERROR(pool.Invoke(round, argument), kAborted, "mine");
  SetLogHandler(nullptr);
  CHECK_THAT(logged, Catch::Contains("lost the worker mine"));
}

}  // namespace
}  // namespace muster::testing
