// Models in files, which every later version of Muster reads. PyTorch's are written by
// muster.torch.save, and need no Python afterwards.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "muster/learning/model.h"

namespace muster {

// Blocks. Replaces the file in one step: after a crash it is the old file or the new one. Fails as
// Model::Check and SaveValue do.
absl::Status SaveModel(const std::string& path, const Model& model);

// Blocks. Fails with DATA_LOSS for a file that is cut short or changed, with UNIMPLEMENTED for one
// of a later version, and with INVALID_ARGUMENT for one that holds no model. Each error names the
// file.
absl::StatusOr<Model> LoadModel(const std::string& path);

// Whether a value that LoadValue gave is the content of a model's file, of whatever version.
bool IsSavedModel(const Value& value);

}  // namespace muster
