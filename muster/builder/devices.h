// Where the ops of a graph run, in a cluster session (see docs/guides/cluster.md). Anywhere else,
// every op runs where its graph does.
#pragma once

#include <string>
#include <string_view>

#include "muster/builder/expr.h"

namespace muster {

// Places the ops that this thread writes while it lives. The name may be full, partial or in the
// legacy spelling; what it leaves out comes from the scope around it. A malformed name fails those
// ops. Scopes end in the reverse order of their making.
//
// An op on a variable, a queue or an iterator runs where that was declared. The body of a loop, a
// branch or a stage of a sequence runs whole where its op does.
class DeviceScope {
 public:
  explicit DeviceScope(std::string_view device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  std::string outer_;
};

// What a body without parameters gives, with its ops in a DeviceScope.
Expr OnDevice(std::string_view device, const Body& body);

// function(argument), run on the device that `target`, a scalar string, names when the call is
// made. What that leaves out is as in the caller's device, except that another task's CPU is number
// 0. The function takes and gives tensors, and may read others from around it. To use state at the
// target, declare it in the function by its shared name, or pass an iterator's handle.
Expr RemoteCall(const Expr& target, const Expr& argument, const Body& function);

// The same for a function without parameters.
Expr RemoteCall(const Expr& target, const Body& function);

}  // namespace muster
