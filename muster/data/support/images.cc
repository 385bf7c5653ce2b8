#include "muster/data/support/images.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "absl/strings/ascii.h"
#include "muster/base/status.h"
#include "muster/base/support/files/file_system.h"
#include "muster/data/idx.h"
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

// `stems` are the words that the files' names may have, such as "train".
absl::StatusOr<Examples> ReadImages(const std::string& folder,
                                    const std::vector<std::string>& stems,
                                    ChooseOrder choose_order) {
  std::vector<std::string> image_names;
  std::vector<std::string> label_names;
  for (const std::string& stem : stems) {
    image_names.insert(image_names.end(),
                       {stem + "-images-idx3-ubyte", stem + "-images-idx4-ubyte"});
    label_names.push_back(stem + "-labels-idx1-ubyte");
  }
  MUSTER_ASSIGN_OR_RETURN(const std::string image_file, FindFile(folder, image_names));
  MUSTER_ASSIGN_OR_RETURN(const std::string label_file, FindFile(folder, label_names));
  MUSTER_ASSIGN_OR_RETURN(const Tensor stored_labels, ReadLabels(label_file));
  MUSTER_ASSIGN_OR_RETURN(const std::vector<int64_t> order,
                          choose_order(stored_labels.values<int32_t>()));

  Tensor labels = Tensor::Like(stored_labels);
  std::vector<int64_t> row_of_example(order.size());
  for (int64_t row = 0; row < std::ssize(order); ++row) {
    labels.mutable_data<int32_t>()[row] = stored_labels.data<int32_t>()[order[row]];
    row_of_example[order[row]] = row;
  }
  absl::StatusOr<Tensor> images = ReadIdx(image_file, row_of_example);
  if (absl::IsInvalidArgument(images.status())) {
    return Annotate(images.status(), "the images for the labels in ", Quote(label_file));
  }
  MUSTER_RETURN_IF_ERROR(images.status());
  if (images->dtype() != DType::kUInt8 || images->rank() < 3 || images->rank() > 4 ||
      images->size() == 0) {
    return InvalidArgument(Quote(image_file), " holds ", images->TypeString(),
                           ", not images of the form uint8[example,height,width]");
  }
  return Examples{*std::move(images), std::move(labels)};
}

}  // namespace

bool HasIdxImages(const std::string& folder) {
  const auto is_idx = [](const fs::path& file) { return NormalName(file).ends_with("-ubyte"); };
  const auto levels = ListLevels(folder);
  return levels.ok() && std::ranges::any_of(*levels, [&](const std::vector<fs::path>& files) {
           return std::ranges::any_of(files, is_idx);
         });
}

absl::StatusOr<Examples> ReadTrainingImages(const std::string& folder, ChooseOrder choose_order) {
  return ReadImages(folder, {"train"}, choose_order);
}

absl::StatusOr<Examples> ReadTestImages(const std::string& folder) {
  return ReadImages(folder, {"t10k", "test"},
                    [](std::span<const int32_t> labels) -> absl::StatusOr<std::vector<int64_t>> {
                      std::vector<int64_t> as_stored(labels.size());
                      std::iota(as_stored.begin(), as_stored.end(), 0);
                      return as_stored;
                    });
}

}  // namespace muster::internal
