// Runs rounds on a worker, and leaves the state there between them.
//
//   build/muster worker --port=10000 &
//   build/examples/example_remote_driver localhost:10000
//
// Without an address it starts a server of its own.

#include <cstdio>

#include "muster/builder/builder.h"
#include "muster/service/remote.h"
#include "muster/service/server.h"

using muster::Expr;
using muster::Value;

int main(int argc, char** argv) {
  std::unique_ptr<muster::Server> own;
  if (argc < 2) own = muster::Server::Start(muster::MakeLocalExecutorFactory().value()).value();
  const auto worker = muster::MakeRemoteExecutor(own ? own->address() : argv[1], {},
                                                 {{muster::Placement::kClients, 3}})
                          .value();

  // Each client moves the estimate half way to its own reading, and the server takes the mean.
  const auto round = [](const Expr& estimate, const Expr& readings) {
    const auto step = [](const Expr& x, const Expr& reading) { return (x + reading) / 2; };
    return FederatedMean(
        FederatedMap(muster::Tuple({FederatedBroadcast(estimate), readings}), step));
  };
  const muster::Handle function =
      worker->CreateValue(muster::Build("<float32@SERVER,{float32}@CLIENTS>", round).value());
  const muster::Handle readings = worker->CreateValue(Value::AtClients({60.F, 64.F, 68.F}));

  // Nothing here waits for the worker, and each old estimate is disposed of by its handle.
  muster::Handle estimate = worker->CreateValue(Value::AtServer(0.F));
  for (int i = 0; i < 4; ++i) {
    estimate = worker->CreateCall(function, worker->CreateTuple({estimate, readings}));
  }

  const auto result =
      worker->Compute(estimate, muster::CancelToken::After(absl::Minutes(1))).Wait();
  std::puts(result.ok() ? result->ToString().c_str() : result.status().ToString().c_str());
  return result.ok() && *result == Value::AtServer(60.F) ? 0 : 1;
}
