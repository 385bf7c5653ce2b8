#pragma once

#include <grpcpp/security/server_credentials.h>

#include <memory>
#include <optional>

#include "muster/rpc/support/tls_support.h"

namespace muster::internal {

// Plaintext without `tls`. With it, each handshake uses the latest sound version of its files. The
// result must outlive the server.
std::shared_ptr<grpc::ServerCredentials> MakeServerCredentials(
    const std::optional<TlsMaterial>& tls);

}  // namespace muster::internal
