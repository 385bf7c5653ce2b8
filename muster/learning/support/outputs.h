// What the files that training writes look like from outside.
#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/learning/checkpoint.h"

namespace muster::internal {

// Where a trainer keeps its clients' states, in a folder of checkpoints.
inline constexpr std::string_view kClientStatesFile = "clients.states";

// Whether a CheckpointFolder may write or delete a file of this name.
bool IsCheckpointName(std::string_view name);

// Whether the file starts as a checkpoint does, or the folder has a file that is named as one.
bool LooksLikeCheckpoint(const std::filesystem::path& path);

struct StoredCheckpoint {
  Checkpoint checkpoint;
  CheckpointFolder::Settings settings;
};

// Reads a checkpoint's file, or the newest in a folder, whatever its settings. It takes no lock.
absl::StatusOr<StoredCheckpoint> ReadCheckpoint(const std::filesystem::path& path);

// Trainer::attachment in the newest checkpoint of the folder that is whole, or the empty tuple. It
// takes no lock.
Value AttachmentInCheckpoints(const std::filesystem::path& folder);

}  // namespace muster::internal
