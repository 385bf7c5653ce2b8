#pragma once

#include <functional>
#include <memory>

#include "muster/cluster/internal/frames.h"
#include "muster/serialization/support/writer.h"

namespace muster::internal {
struct ConnectOptions;
class ServerCall;
}  // namespace muster::internal

namespace muster::cluster::internal {

// One stream between two tasks of a session, which carries frames both ways, in order. All methods
// are safe on any thread, and none blocks.
class Link {
 public:
  // They run on network threads, one at a time. `on_lost` runs once, last, even after Close.
  struct Handlers {
    std::function<void(Frame)> on_frame;
    std::function<void(const Link*, absl::Status)> on_lost;
  };
  using Greeter = std::function<absl::StatusOr<Handlers>(Hello, std::shared_ptr<Link>)>;

  static absl::StatusOr<std::shared_ptr<Link>> Dial(ConnectOptions options, Hello hello,
                                                    Handlers handlers);
  using Dialler = decltype(&Dial);

  // Serves a call of ClusterService.Link. An error from `greet` ends it.
  static void Accept(std::shared_ptr<ServerCall> call, Greeter greet);

  virtual ~Link() = default;

  // Fails only if the frame cannot be encoded. On a link that is lost, the frame is too.
  absl::Status Send(const Frame& frame);

  virtual void Close(absl::Status reason) = 0;

 private:
  virtual void Write(std::vector<Rope> messages) = 0;
};

}  // namespace muster::cluster::internal
