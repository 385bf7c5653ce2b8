// A pass: everything that a range of clients has to do, as plain data.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "muster/executors/executor.h"
#include "muster/executors/factory.h"
#include "muster/executors/observer.h"
#include "muster/executors/support/passes/worker_query.h"

namespace muster::internal {

class Timeline;

// Makes one member for each client.
struct ClientStep {
  enum class Kind : uint8_t {
    kGiven,   // operands: the members.
    kSame,    // operands: the member of every client.
    kEval,    // operands: a function.
    kMap,     // operands: a function. inputs: its argument, and any id that decides the key.
    kZip,     // inputs: the elements.
    kSelect,  // operands: the server's value, the selector, and the largest key if it is checked.
              // inputs: the keys.
  };

  // Those of a kGiven step, from the range's first client on.
  std::span<const Value> members() const;

  Kind kind = Kind::kZip;
  std::vector<int> inputs;  // Earlier steps.
  std::vector<Value> operands;
  Names names;
  RandomKey key;
  int64_t members_before = 0;  // How many of the given members precede the range.

  // Unless it is zero, a worker remembers the step's small members under this random name. It may
  // forget any of them, so a later pass still says how to make them.
  Digest cache_id;
};

// Consumes the members of one step.
struct Sink {
  enum class Kind : uint8_t {
    kTree,     // Folds each block from zero, and merges the blocks in a fixed tree.
    kOrdered,  // Folds in client order, from one zero.
    kForward,  // Gives a tuple of the members, for the parent's ordered fold.
    kCollect,  // Gives a tuple of the members.
    kKeep,     // The same, unless that takes too much memory. Nobody waits for it.
  };

  bool folds() const { return kind == Kind::kTree || kind == Kind::kOrdered; }
  const Value& zero() const { return operands[0]; }
  const Value& accumulate() const { return operands[1]; }
  const Value& merge() const { return operands[2]; }

  Kind kind = Kind::kCollect;
  int step = 0;
  std::vector<Value> operands;  // If it folds.
  RandomKey key;
};

// The clients at positions `first` to `first + count - 1` of a cohort. They are a subtree of its
// blocks; see merge_tree.h.
struct ClientRange {
  // The client's own number, which decides its random keys and names it in errors.
  int64_t ClientAt(int64_t offset) const {
    return clients.empty() ? first + offset : clients[offset];
  }

  int64_t total = 0;
  int64_t first = 0;
  int64_t count = 0;
  std::vector<int64_t> clients;  // Ascending. Empty if each client's number is its position.
};

// What a pool tells a child along with a range.
struct Delegation {
  bool has_parent() const { return route.depth > 0; }

  Route route;
  std::string numerics;  // The class of the run. A coordinator uses only workers that have it.
  // Whether the child must fill in RangeReport::aggregated, and RangeReport::inputs.
  bool measures_traffic = false;
  bool identifies_inputs = false;
};

// The digests of the values that all ranges of a pass share. The first range to be sent sets them.
struct SharedDigests {
  std::once_flag set;
  std::vector<Digest> digests;
};

struct Pass {
  std::vector<ClientStep> steps;
  std::vector<Sink> sinks;
  ClientRange range;
  size_t kept_bytes = 0;               // The most for all kKeep sinks.
  std::shared_ptr<Timeline> timeline;  // If not null, its clients and their ops are added to it.
  Delegation delegation;
  std::shared_ptr<SharedDigests> shared_digests;  // May be null.
};

struct SinkResult {
  static constexpr int64_t kNoClient = std::numeric_limits<int64_t>::max();

  bool failed() const { return !value.ok(); }

  // Records a failure, unless there is one of a lower client.
  void Fail(int64_t client, absl::Status status);

  absl::StatusOr<Value> value = Value();
  int64_t failed_client = kNoClient;
};

// What a child tells its pool, beside the results of a range.
struct RangeReport {
  std::string numerics;     // The class with which the range ran.
  int64_t coordinator = 0;  // The child's id, if it is a coordinator.
  SizeMeter::Size aggregated;
  // What the clients read by name, apart from the references among their given members.
  InputVersions inputs;
  DeviceUse device_use;
};

// A computation's own failure is in here. An error in its place means that the pass did not run.
struct PassResult {
  std::vector<SinkResult> sinks;
  int64_t threads = 1;  // How many blocks the runner can work on at once.
  RangeReport report;
};

// The client above which no result of the pass can change, because every sink that someone waits
// for has failed by then; or kNoClient.
int64_t LastClientThatMatters(const Pass& pass, const std::vector<SinkResult>& results);

// Sets the value of a sink that has not failed, at the end of its pass: the state that was folded,
// if any client was, or else the members.
void FinishSink(const Sink& sink, int64_t last_client, std::optional<Value> folded,
                std::vector<Value> members, SinkResult& result);

// For each client of the pass, a tuple of the data that its given members refer to. Nothing if none
// do.
std::optional<Value> FindDataReferences(const Pass& pass);

// Runs passes, and keeps nothing of one for the next but caches. Safe on any thread; never blocks.
class PassRunner {
 public:
  virtual ~PassRunner() = default;

  // A pass without sinks is a probe, to which a runner answers at once with what it is.
  virtual Pending<PassResult> Run(Pass pass, const CancelToken& cancel) = 0;

  virtual Pending<WorkerInfo> Ask(WorkerQuery query, const CancelToken& cancel) = 0;

  // Whether the clients run on other executors than the one that plans the passes.
  virtual bool is_pool() const { return false; }

  // Whether the secure intrinsics hide the clients' inputs from the executor that plans the passes.
  virtual bool gives_secrecy() const { return false; }

  virtual void Close() = 0;
};

}  // namespace muster::internal
