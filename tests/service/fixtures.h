// Servers, drivers and networks for tests. Everything is on loopback, or in a scratch folder.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "muster/service/remote.h"
#include "muster/service/server.h"
#include "tests/executors/support/calls.h"
#include "tests/support/certificates.h"
#include "tests/support/eventually.h"
#include "tests/support/scratch_folder.h"

namespace muster::testing {

std::unique_ptr<Server> ServeLocal(const ServerOptions& options = {});
std::shared_ptr<Executor> Connect(const std::string& address, const RemoteOptions& options = {},
                                  int64_t clients = 0);
absl::StatusOr<Value> Echo(Executor& executor, const Value& value, const CancelToken& cancel = {});

// Holds a loopback port at which nothing answers. It refuses connections, unless `listening`.
class DeadPort {
 public:
  explicit DeadPort(bool listening);
  ~DeadPort();
  const std::string& address() const { return address_; }

 private:
  int socket_;
  std::string address_;
};

// Carries one connection to a server on a Unix socket, until it is frozen.
class Relay {
 public:
  explicit Relay(const std::string& server_path);
  ~Relay();

  std::string address() const { return "unix:" + folder_ / "relay"; }

  // Freezes for good, with the connection left open, once this many more bytes reach the server.
  void FreezeAfter(int64_t bytes) { allowance_ = bytes; }

 private:
  void Carry(const std::string& server_path);

  const ScratchFolder folder_;
  int listener_;
  std::atomic<int64_t> allowance_ = INT64_MAX;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace muster::testing
