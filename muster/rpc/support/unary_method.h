#pragma once

#include <functional>
#include <memory>
#include <string>

#include "muster/rpc/support/transport.h"
#include "muster/serialization/support/codec.h"

namespace muster::internal {

// A method that takes one message. `serve` ends the call, at once or later, unless it fails.
using ServeUnary = std::function<absl::Status(Reader& request, const std::shared_ptr<ServerCall>&)>;
Service::Method UnaryMethod(std::string name, ServeUnary serve);

}  // namespace muster::internal
