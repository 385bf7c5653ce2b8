#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "muster/base/support/timer.h"
#include "muster/cluster/master/master.h"

namespace muster::cluster::internal {

// The sessions of which a worker is the master, by their handles. It closes those whose drivers
// have died. All methods are safe on any thread, and none blocks.
class MasterTable : public std::enable_shared_from_this<MasterTable> {
 public:
  class Use;

  explicit MasterTable(std::shared_ptr<Host> host) : host_(std::move(host)) {}

  const std::shared_ptr<Host>& host() const { return host_; }

  // Gives the handle. At the limit, a session that has been idle for a lease makes room.
  absl::StatusOr<std::string> Add(std::shared_ptr<Master> master, std::string peer);

  // Fails with ABORTED, on which TensorFlow's clients start a new session.
  absl::StatusOr<std::shared_ptr<Use>> Find(const std::string& handle, std::string peer);

  Pending<Nothing> Close(const std::string& handle);
  std::vector<Pending<Nothing>> CloseAll();

 private:
  struct Entry;

  void WatchDrivers();
  void CloseDeserted();

  const std::shared_ptr<Host> host_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Entry>> entries_;
  bool watching_ = false;
  Timer timer_;
};

// A request in progress, during which the session is not idle.
class MasterTable::Use {
 public:
  Use(std::shared_ptr<MasterTable> table, std::shared_ptr<Entry> entry);
  Use(const Use&) = delete;
  Use& operator=(const Use&) = delete;
  ~Use();

  Master& master() const;

  // Cancelled when the session leaves the table.
  const CancelToken& ended() const;

  // Fails if a request with this id came before: as that one did if it was noted, and otherwise
  // with ABORTED. The id 0 is no id.
  absl::Status CheckFirst(uint64_t request_id);
  void NoteFailure(uint64_t request_id, const absl::Status& failure);

 private:
  const std::shared_ptr<MasterTable> table_;
  const std::shared_ptr<Entry> entry_;
};

}  // namespace muster::cluster::internal
