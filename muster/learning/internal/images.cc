#include "muster/learning/internal/images.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "absl/strings/ascii.h"
#include "muster/base/status.h"
#include "muster/learning/idx.h"
#include "muster/learning/internal/files.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

namespace fs = std::filesystem;

// The one spelling of a file's name.
std::string NormalName(const fs::path& path) {
  std::string name = absl::AsciiStrToLower(path.filename().string());
  std::ranges::replace_if(name, [](char c) { return c == '.' || c == '_'; }, '-');
  if (name.ends_with("-gz")) name.resize(name.size() - 3);
  return name;
}

// The files in a folder, and then those one folder further down. Hidden ones are left out.
absl::StatusOr<std::vector<std::vector<fs::path>>> ListLevels(const std::string& folder) {
  MUSTER_ASSIGN_OR_RETURN(std::vector<fs::path> entries, ListFolder(folder));
  std::vector<std::vector<fs::path>> levels(2);
  for (std::vector<fs::path>& files : levels) {
    for (const fs::path& entry : std::exchange(entries, {})) {
      std::error_code ignored;
      if (entry.filename().string().starts_with('.')) continue;
      if (!fs::is_directory(entry, ignored)) {
        files.push_back(entry);
      } else if (&files == levels.data()) {
        const auto inner = ListFolder(entry);
        if (inner.ok()) entries.insert(entries.end(), inner->begin(), inner->end());
      }
    }
  }
  return levels;
}

// `names` are normal; the first is the usual one.
absl::StatusOr<std::string> FindFile(const std::string& folder,
                                     const std::vector<std::string>& names) {
  MUSTER_ASSIGN_OR_RETURN(const auto levels, ListLevels(folder));
  for (const std::vector<fs::path>& files : levels) {
    // Of one file's plain and gzipped forms, the plain one sorts first, and is quicker to read.
    std::map<fs::path, std::string> found;
    for (const fs::path& file : files) {
      const std::string normal = NormalName(file);
      const auto matches = [&](const std::string& name) {
        return normal == name || normal.ends_with("-" + name);
      };
      if (std::ranges::any_of(names, matches)) found.emplace(file.parent_path() / normal, file);
    }
    if (found.size() == 1) return found.begin()->second;
    if (found.size() > 1) {
      return InvalidArgument("both ", Quote(found.begin()->second), " and ",
                             Quote(found.rbegin()->second), " could be ", names[0],
                             "; give each data set a folder of its own");
    }
  }
  return NotFound("the folder ", Quote(folder), " has no ", names[0], ", gzipped or plain");
}

absl::StatusOr<Tensor> ReadLabels(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor stored, ReadIdx(path));
  if (stored.rank() != 1 || stored.size() == 0 || !IsInteger(stored.dtype())) {
    return InvalidArgument(Quote(path), " holds ", stored.TypeString(), ", not a list of labels");
  }
  std::vector<int32_t> labels;
  MUSTER_RETURN_IF_ERROR(Dispatch(kIntegers, stored.dtype(), [&]<typename T>() {
    labels.assign(stored.values<T>().begin(), stored.values<T>().end());
  }));
  const auto [least, greatest] = std::ranges::minmax(labels);
  if (least < 0 || greatest >= Examples::kMaxClasses) {
    return InvalidArgument(Quote(path), " holds the label ", least < 0 ? least : greatest,
                           ", which is not from 0 to ", Examples::kMaxClasses - 1);
  }
  return Tensor::Vector<int32_t>(labels);
}

// The files of the training or the test images.
struct FilePair {
  static absl::StatusOr<FilePair> Find(const std::string& folder,
                                       const std::vector<std::string>& stems) {
    std::vector<std::string> images;
    std::vector<std::string> labels;
    for (const std::string& stem : stems) {
      images.insert(images.end(), {stem + "-images-idx3-ubyte", stem + "-images-idx4-ubyte"});
      labels.push_back(stem + "-labels-idx1-ubyte");
    }
    FilePair files;
    MUSTER_ASSIGN_OR_RETURN(files.images, FindFile(folder, images));
    MUSTER_ASSIGN_OR_RETURN(files.labels, FindFile(folder, labels));
    return files;
  }

  // The image of label i goes to row positions[i].
  absl::StatusOr<Tensor> ReadImages(std::span<const int64_t> positions) const {
    absl::StatusOr<Tensor> read = ReadIdx(images, positions);
    if (absl::IsInvalidArgument(read.status())) {
      return Annotate(read.status(), "the images for the labels in ", Quote(labels));
    }
    if (read.ok() && (read->dtype() != DType::kUInt8 || read->rank() < 3 || read->rank() > 4 ||
                      read->size() == 0)) {
      return InvalidArgument(Quote(images), " holds ", read->TypeString(),
                             ", not images of the form uint8[example,height,width]");
    }
    return read;
  }

  std::string images;
  std::string labels;
};

}  // namespace

absl::StatusOr<Examples> ReadTestImages(const std::string& folder) {
  MUSTER_ASSIGN_OR_RETURN(const FilePair files, FilePair::Find(folder, {"t10k", "test"}));
  Examples test;
  MUSTER_ASSIGN_OR_RETURN(test.labels, ReadLabels(files.labels));
  std::vector<int64_t> positions(test.size());
  std::iota(positions.begin(), positions.end(), 0);
  MUSTER_ASSIGN_OR_RETURN(test.inputs, files.ReadImages(positions));
  return test;
}

absl::StatusOr<ClientExamples> ReadClientImages(const std::string& folder, int64_t clients,
                                                const Partition& partition, uint64_t seed) {
  MUSTER_ASSIGN_OR_RETURN(const FilePair files, FilePair::Find(folder, {"train"}));
  MUSTER_ASSIGN_OR_RETURN(const Tensor labels, ReadLabels(files.labels));
  MUSTER_ASSIGN_OR_RETURN(const auto hands,
                          DealExamples(labels.values<int32_t>(), clients, partition, seed));
  ClientExamples sorted{.all = {.labels = Tensor::Like(labels)}, .starts = {0}};
  std::vector<int64_t> positions(labels.size());
  int64_t row = 0;
  for (const std::vector<int64_t>& hand : hands) {
    for (const int64_t example : hand) {
      sorted.all.labels.mutable_data<int32_t>()[row] = labels.data<int32_t>()[example];
      positions[example] = row++;
    }
    sorted.starts.push_back(row);
  }
  MUSTER_ASSIGN_OR_RETURN(sorted.all.inputs, files.ReadImages(positions));
  return sorted;
}

}  // namespace muster::internal
