#pragma once

#include <optional>
#include <vector>

#include "muster/service/tls.h"
#include "muster/tools/internal/command.h"

namespace muster::internal {

// Nothing, which means plaintext, unless some file is named.
std::optional<TlsOptions> TlsIfNamed(const TlsOptions& files);

// The flags of every command that dials servers and is none itself.
class TlsFlags {
 public:
  // The command's own flags, and then these.
  std::vector<Flag> After(std::vector<Flag> flags);

  std::optional<TlsOptions> Get() const { return TlsIfNamed(files_); }

 private:
  TlsOptions files_;
};

}  // namespace muster::internal
