// Both ends of bare.proto, on gRPC's generated blocking interface. A failure ends the process.
#pragma once

#include <functional>
#include <memory>
#include <string>

namespace muster::benchmarks {

// Serves on a free loopback port until the process ends, and gives the address.
std::string StartBareServer();

struct BareClient {
  explicit BareClient(const std::string& address);

  // The two halves of a round trip, on the same stream, so that several can be in flight.
  std::function<void()> send;
  std::function<void()> receive;
  std::function<void(int mebibytes)> upload;
  std::function<void(int mebibytes)> download;
};

}  // namespace muster::benchmarks
