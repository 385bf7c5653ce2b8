// Saving the state of a run, so that it can go on after a crash.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/values/value.h"

namespace muster {

struct Checkpoint {
  // The rounds done. A run that takes each round's random key from the round's number repeats no
  // noise after it resumes.
  int64_t round = 0;
  Value state;
};

// A folder that holds the two newest checkpoints of one run. Use it on one thread at a time. Its
// methods block.
class CheckpointFolder {
 public:
  // The name and value of everything that must stay the same throughout the run. A setting that
  // is left out equals one whose value is empty.
  using Settings = std::vector<std::pair<std::string, std::string>>;

  // Makes the folder if need be, and holds it until this object or its process ends. Fails with
  // FAILED_PRECONDITION if another holds it.
  static absl::StatusOr<CheckpointFolder> Open(const std::string& path, Settings settings);

  // The newest checkpoint, or nothing if there is none. One that is damaged is passed over, with a
  // warning in the log. Fails with DATA_LOSS if all are; and with FAILED_PRECONDITION, naming the
  // setting, if the newest was made with other settings or in a later format.
  absl::StatusOr<std::optional<Checkpoint>> Load() const;

  // Returns once the checkpoint, of under 2 GiB, is on the disk. If it fails, or the process ends
  // at any point, the one before is still whole.
  absl::Status Save(const Checkpoint& checkpoint) const;

  // A value that must never go back to an earlier one, such as the privacy that has been spent. The
  // folder keeps only the newest, so a damaged one gives DATA_LOSS. Otherwise as Load and Save.
  absl::StatusOr<std::optional<Value>> LoadLedger() const;
  absl::Status SaveLedger(const Value& ledger) const;

 private:
  struct State;
  explicit CheckpointFolder(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

}  // namespace muster
