// Folders of PNG and JPEG files, with a subfolder for each class. All functions block, and are safe
// on any thread.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/data/image_options.h"
#include "muster/values/tensor.h"

namespace muster::internal {

// Classes and files are in the order of torchvision's ImageFolder.
struct ImageFiles {
  std::vector<std::string> classes;
  std::vector<std::filesystem::path> files;
  std::vector<int32_t> labels;  // Of each file.
  // So many of the last files are the folder's own test set.
  int64_t test_rows = 0;
  // What the user should know of, such as files that were left out.
  std::vector<std::string> notes;
};

// The classes' folders are in `folder`, or in its subfolders train and test (or val). Fails with
// NOT_FOUND if it holds no image at all, and with INVALID_ARGUMENT for any other layout.
absl::StatusOr<ImageFiles> ListImageFolder(const std::filesystem::path& folder);

// uint8[row,height,width,channel], upright and of one size. `rows` holds the index of each file
// once, in the order that is wanted. It adds to the notes. Of several files that cannot be read,
// the error names the first.
absl::StatusOr<Tensor> ReadImageFiles(ImageFiles& images, std::span<const int64_t> rows,
                                      const ImageOptions& options);

}  // namespace muster::internal
