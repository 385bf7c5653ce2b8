#pragma once

#include <optional>
#include <string>
#include <vector>

#include "muster/service/server.h"
#include "muster/tools/flags/device_flags.h"
#include "muster/tools/internal/command.h"

namespace muster::internal {

// The flags of every command that serves: where, to whom, and on what engine. `options` outlives
// them.
class ListenFlags {
 public:
  explicit ListenFlags(ServerOptions& options) : options_(options) {}

  // These, and then the command's own flags.
  std::vector<Flag> Before(const std::vector<Flag>& flags);

  // Sets the address, TLS and the engine. If `most_threads` is above 0, it caps --threads.
  // `default_port` takes the place of 10000.
  absl::Status Apply(int most_threads = 0, std::optional<int> default_port = {});

  const TlsOptions& tls() const { return tls_; }

 private:
  std::string Address(int64_t port) const;

  ServerOptions& options_;
  std::optional<int64_t> port_;
  std::string listen_ = "localhost";
  int threads_ = 0;
  TlsOptions tls_;
  DeviceFlags device_;
};

}  // namespace muster::internal
