#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "muster/cluster/internal/mesh.h"
#include "muster/cluster/task/task_device.h"

namespace muster::cluster::internal {

struct LoadedPart;
class TaskStep;

// What a step has yet to send, by member.
using Outgoing = std::map<int64_t, Data>;

// One member of one session: its devices, its parts of steps, and its links. All methods are safe
// on any thread, and none blocks.
class Task : public std::enable_shared_from_this<Task> {
 public:
  struct Observer {
    // On the master's task: all data that is sent to it, by itself too.
    std::function<void(int from, const Data&)> on_data;
    // On the master's task: frames between the two members may have been lost.
    std::function<void(int a, int b, const absl::Status&)> on_lost;
    std::function<void()> on_closed;
  };

  // `place.to` is this member.
  static absl::StatusOr<std::shared_ptr<Task>> Create(std::shared_ptr<Host> host, Hello place,
                                                      Observer observer);
  Task(std::shared_ptr<Host> host, Observer observer);
  ~Task();

  Host& host() const { return *host_; }
  Mesh& mesh() const { return *mesh_; }
  TaskDevice& device(int number) { return devices_[number]; }

  // Fails until the master has counted the devices.
  absl::StatusOr<std::shared_ptr<const Roster>> roster();

  // Gives the step those of the wires that it reads here, starting it if need be. Sends `outgoing`,
  // along with whatever the step has at once for the same members.
  void Deliver(const StepId& id, Wires wires, Outgoing outgoing = {});

  // A failure to send is the step's.
  void Send(const StepId& id, Outgoing outgoing);

  // Drops the step here, and tells the master.
  void FailStep(const StepId& id, const absl::Status& failure);
  void FinishStep(uint64_t step);

  // Whether its session has closed, though its links may not have ended yet.
  bool stopped();

  // Cancels all its work, and ends its links.
  void Close(const absl::Status& reason);

 private:
  void Receive(int from, Frame frame);
  void Respond(int member, uint64_t request, Pending<Answer> answer);
  Pending<Answer> Count(const Census& census);
  Pending<Answer> Register(Registration registration);
  Pending<Answer> Reset(ResetState reset);
  Pending<Answer> Serve(int from, uint64_t request, FunctionCall call);
  void CancelCalls(int from, uint64_t first, uint64_t last);
  absl::StatusOr<std::shared_ptr<TaskStep>> FindOrStart(const StepId& id, const Wires& wires);
  void Abort(uint64_t step);
  void Stop(const absl::Status& reason);
  void Lose(int member, const absl::Status& status);

  const std::shared_ptr<Host> host_;
  const Tally tally_;
  const Observer observer_;
  std::shared_ptr<Mesh> mesh_;
  std::deque<TaskDevice> devices_;

  std::mutex mutex_;
  absl::Status stopped_;
  std::shared_ptr<const Roster> roster_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<const LoadedPart>> parts_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<TaskStep>> steps_;
  // The latest steps to be aborted, whose tensors may still be on their way.
  LruCache<uint64_t, bool> aborted_{1 << 14};
  std::map<std::pair<int, uint64_t>, CancelSource> calls_;  // By member and request.
};

}  // namespace muster::cluster::internal
