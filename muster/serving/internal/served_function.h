#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "muster/serving/internal/checks.h"
#include "muster/serving/internal/implementation.h"
#include "muster/serving/server.h"

namespace muster::serving::internal {

struct Call;

// Where a call came from.
class Caller {
 public:
  virtual ~Caller() = default;

  // Takes a result for each of these calls of one function. On any thread, and perhaps after a call
  // was withdrawn. It must not block.
  virtual void Answer(std::span<const std::shared_ptr<Call>> calls,
                      std::span<const absl::StatusOr<Value>> results) = 0;
};

class ServedFunction;
struct Batch;

struct Call {
  uint64_t id = 0;
  std::shared_ptr<Caller> caller;
  ServedFunction* function = nullptr;  // The caller keeps it alive.
  Value arguments;                     // A tuple.
  size_t bytes = 0;

  // These belong to the function, under its lock.
  Share share;
  Batch* batch = nullptr;
  bool withdrawn = false;
  // For a slice that was split between two batches, the calls that stand for it there.
  std::array<std::weak_ptr<Call>, 2> parts;
};

// Admits the calls of one function, gathers them into batches, and starts those on the right
// threads. All methods are safe on any thread, and only Retire blocks.
class ServedFunction : public std::enable_shared_from_this<ServedFunction> {
 public:
  ServedFunction(std::string name, Implementation implementation, const BindOptions& options,
                 std::shared_ptr<Runtime> runtime);

  const FunctionInfo& info() const { return info_; }

  // Unless this fails or the call is withdrawn, the call is answered: later, or before it returns.
  absl::Status Submit(const std::shared_ptr<Call>& call);

  // Takes the call out of a batch that is filling. A batch that has started keeps its rows, and is
  // cancelled when the last of its calls is withdrawn.
  void Withdraw(Call& call, const absl::Status& reason);

  // Once every call is withdrawn: waits for the runs to end, and destroys the implementation.
  void Retire();

  void AddTo(Server::Stats& stats) const;

 private:
  using Shapes = std::vector<int64_t>;

  // These need the lock.
  absl::Status Admit(const Call& call) const;
  void Add(const std::shared_ptr<Call>& call, Batch& batch);
  std::shared_ptr<Batch>& FillingBatch(const Shapes& shapes);
  void StopFilling(Batch& batch);

  void StartIfFilling(const std::shared_ptr<Batch>& batch);
  void Start(std::shared_ptr<Batch> batch);
  void RunOnCoroutine(const std::shared_ptr<Batch>& batch);
  void Run(Batch& batch);
  void Finish(Batch& batch, std::span<const absl::StatusOr<Value>> results);

  const FunctionInfo info_;
  const ArgumentChecker checker_;
  const BindOptions options_;
  const std::shared_ptr<Runtime> runtime_;
  Implementation implementation_;

  // A run on fewer bytes than this is expected to be quick.
  std::atomic<size_t> quick_bytes_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable became_idle_;
  // Only rows of equal shapes can be stacked, so a signature with unknown sizes may have several.
  std::map<Shapes, std::shared_ptr<Batch>> filling_;
  size_t pending_calls_ = 0;
  size_t pending_bytes_ = 0;
  uint64_t finished_runs_ = 0;
};

using FunctionTable = std::map<std::string, std::shared_ptr<ServedFunction>, std::less<>>;

std::vector<FunctionInfo> Describe(const FunctionTable& functions);
Server::Stats Tally(const FunctionTable& functions);

}  // namespace muster::serving::internal
