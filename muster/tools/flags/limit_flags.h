#pragma once

#include <optional>
#include <string>
#include <vector>

#include "muster/base/limits.h"
#include "muster/service/server.h"
#include "muster/tools/internal/command.h"

namespace muster::internal {

// The flags that set the limits of the process, for every command that computes.
class LimitFlags {
 public:
  // The command's own flags, and then these.
  std::vector<Flag> After(std::vector<Flag> flags);

  // Call it before any work starts.
  absl::Status Apply();

 private:
  Limits limits_;
  std::optional<std::string> memory_;
  std::string tensor_ = "64G";
};

// The flags that set the limits of a server's sessions and calls. `options` outlives them.
class ServerLimitFlags {
 public:
  explicit ServerLimitFlags(ServerOptions& options) : options_(options) {}

  std::vector<Flag> After(std::vector<Flag> flags);
  absl::Status Apply();

 private:
  ServerOptions& options_;
  std::string value_ = "64G";
  std::string session_ = "256G";
  std::optional<uint64_t> sessions_;
};

}  // namespace muster::internal
