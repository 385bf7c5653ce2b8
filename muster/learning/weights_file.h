// A model's weights in files that PyTorch and NumPy read. Both functions block.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "muster/learning/model.h"

namespace muster {

// Writes the model's state_dict as safetensors if the name ends in ".safetensors", and otherwise
// the weights as an .npz file. `encoding` is PopulationData::encoding, which the file keeps beside
// them. If it fails, a file that was there is left as it was.
absl::Status SaveWeights(const std::string& path, const Model& model, const ModelTensors& tensors,
                         const Value& encoding = {});

// Reads what SaveWeights wrote, or a state_dict that safetensors or numpy.savez wrote. Of weights
// that are tied, the file needs only one. Fails with INVALID_ARGUMENT, naming all the tensors that
// are missing, unknown, of another shape or not finite; and with DATA_LOSS if the file is damaged.
//
// Logs a warning if the file keeps an encoding, and this `encoding` is another.
absl::StatusOr<ModelTensors> LoadWeights(const std::string& path, const Model& model,
                                         const Value& encoding = {});

}  // namespace muster
