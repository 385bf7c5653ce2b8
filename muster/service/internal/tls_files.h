#pragma once

#include "muster/rpc/support/tls_support.h"
#include "muster/service/tls.h"

namespace muster::internal {

inline TlsFiles FilesOf(const TlsOptions& options) {
  return {options.certificate_file, options.key_file, options.ca_file, options.server_name};
}

}  // namespace muster::internal
