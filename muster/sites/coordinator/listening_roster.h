#pragma once

#include <memory>

#include "muster/sites/coordinator/roster.h"

namespace muster::internal {

// A roster, and the port at which its sites join.
class ListeningRoster {
 public:
  // Checks the options, and fails as Coordinator::Start does.
  static absl::StatusOr<ListeningRoster> Start(CoordinatorOptions options);

  ListeningRoster(ListeningRoster&&) = default;
  ListeningRoster& operator=(ListeningRoster&&) = delete;
  ~ListeningRoster();

  const std::shared_ptr<Roster>& roster() const { return roster_; }
  std::string address() const { return listener_->address().ToString(); }

 private:
  ListeningRoster() = default;

  std::shared_ptr<Roster> roster_;
  std::unique_ptr<Listener> listener_;
};

}  // namespace muster::internal
