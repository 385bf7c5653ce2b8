#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "muster/sites/coordinator.h"
#include "muster/tools/internal/command.h"

namespace muster::internal {

// --accept and the flags that go with it, for every command that can run on sites. The TLS files
// come from the command's own TlsFlags.
class AcceptFlags {
 public:
  std::vector<Flag> Flags();

  bool has_address() const { return address_.has_value(); }

  // Fails if one of the other flags is given without --accept.
  absl::Status Check() const;

  // Listens, and logs where. It does not wait for the sites. It needs --accept.
  absl::StatusOr<std::unique_ptr<Coordinator>> Start(const LocalOptions& local,
                                                     const std::optional<TlsOptions>& tls) const;

 private:
  std::optional<std::string> address_;
  std::optional<std::string> sites_;
  bool secure_ = false;
  std::optional<int64_t> min_sites_;
  std::optional<double> timeout_seconds_;
  std::optional<double> patience_seconds_;
  std::optional<double> approval_seconds_;
  std::optional<int64_t> max_answer_mebibytes_;
};

// Logs how many passes each site took part in.
void LogParticipation(const Coordinator& coordinator);

}  // namespace muster::internal
