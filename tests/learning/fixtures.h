#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "muster/learning/images.h"

namespace muster::testing {

// A new folder, removed at the end of its scope.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  std::string path() const { return path_; }
  std::string operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

std::string ReadBytes(const std::string& path);
void WriteBytes(const std::string& path, std::string_view bytes);

// Noisy 8x8 images of four classes, each brighter in its own quarter. Example i has the label i
// % 4.
Examples QuarterImages(int count);

// Writes 400 of those for training, and 100 for testing.
void WriteQuarterImages(const Scratch& folder);

inline constexpr std::string_view kTrainImages = "train-images-idx3-ubyte";
inline constexpr std::string_view kTrainLabels = "train-labels-idx1-ubyte";
inline constexpr std::string_view kTestImages = "t10k-images-idx3-ubyte";
inline constexpr std::string_view kTestLabels = "t10k-labels-idx1-ubyte";

}  // namespace muster::testing
