// Serves a stack from a program of one's own, here to a driver in the same process.

#include "muster/service/server.h"

#include <cstdio>

#include "muster/service/remote.h"

int main() {
  const auto factory = muster::MakeLocalExecutorFactory({.threads = 2}).value();
  const auto server = muster::Server::Start(factory, {.address = "localhost:0"}).value();
  std::printf("serving on %s\n", server->address().c_str());

  // A real server would now wait for a signal. It serves until it is destroyed.
  const auto remote = muster::MakeRemoteExecutor(server->address()).value();
  const muster::Handle pair =
      remote->CreateTuple({remote->CreateValue(10), remote->CreateValue(20)}, {"a", "b"});
  const muster::Value b = remote->Compute(remote->CreateSelection(pair, "b")).Wait().value();
  std::printf("b is %s\n", b.ToString().c_str());
  return b == 20 ? 0 : 1;
}
