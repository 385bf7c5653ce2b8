// Finds the classes and the test set in a folder of images.
#include <algorithm>
#include <array>
#include <optional>

#include "absl/strings/ascii.h"
#include "muster/base/status.h"
#include "muster/base/support/files/file_system.h"
#include "muster/data/examples.h"
#include "muster/data/support/image_folder.h"
#include "re2/re2.h"

namespace muster::internal {
namespace {

namespace fs = std::filesystem;

// Links can form a cycle, and a mistyped path can name a whole disk.
constexpr int kMaxDepth = 10;
constexpr int64_t kMaxEntries = 20'000'000;

// Formats that we cannot decode count too, since leaving such files out would lose examples.
constexpr auto kImageExtensions = std::to_array<std::string_view>(
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".heic",
     ".heif", ".avif", ".ppm", ".pgm"});

std::string LowerName(const fs::path& path) {
  return absl::AsciiStrToLower(path.filename().string());
}

// What operating systems and archivers leave among a user's files.
bool IsSystemFile(const fs::path& path) {
  const std::string name = LowerName(path);
  return name.starts_with('.') || name == "__macosx" || name == "thumbs.db" ||
         name == "desktop.ini" || name == "@eadir" || name == "icon\r";
}

bool IsImageName(const fs::path& path) {
  return std::ranges::count(kImageExtensions, LowerName(path.extension())) > 0;
}

enum class Part : uint8_t { kNone, kTrain, kTest, kValidation };

// As in "train", "Training", "seg_train", "test set" or "val2017".
Part PartNamedBy(const fs::path& folder) {
  static const RE2 kPart(
      R"((?:.*[ _-])?(train|test|val|eval)(?:ing|id|idation)?(?:[ _-].*|set|\d+)?)");
  std::string word;
  if (!RE2::FullMatch(LowerName(folder), kPart, &word)) return Part::kNone;
  if (word == "train") return Part::kTrain;
  return word == "test" ? Part::kTest : Part::kValidation;
}

// A folder, with only those subfolders that have an image somewhere below them.
struct Folder {
  fs::path path;
  std::vector<fs::path> images;
  std::vector<Folder> subfolders;
  std::vector<fs::path> imageless;
};

class Scanner {
 public:
  absl::StatusOr<Folder> Scan(const fs::path& path, int depth) {
    if (depth > kMaxDepth) {
      return InvalidArgument("the folder ", Quote(path.string()), " is over ", kMaxDepth,
                             " levels down; a link may lead in a circle");
    }
    MUSTER_ASSIGN_OR_RETURN(const std::vector<fs::path> entries, ListFolder(path));
    entries_ += std::ssize(entries);
    if (entries_ > kMaxEntries) return ResourceExhausted("there are over ", kMaxEntries, " files");
    Folder folder{path};
    for (const fs::path& entry : entries) {
      std::error_code ignored;
      if (IsSystemFile(entry)) continue;
      if (fs::is_directory(entry, ignored)) {
        MUSTER_ASSIGN_OR_RETURN(Folder inner, Scan(entry, depth + 1));
        if (inner.images.empty() && inner.subfolders.empty()) {
          folder.imageless.push_back(entry);
        } else {
          folder.subfolders.push_back(std::move(inner));
        }
      } else if (IsImageName(entry)) {
        folder.images.push_back(entry);
      } else if (depth > 0 && other_files_++ == 0) {
        first_other_file_ = entry;
      }
    }
    return folder;
  }

  void NoteOtherFiles(std::vector<std::string>& notes) const {
    if (other_files_ == 0) return;
    notes.push_back(Concat("files that are not named as images are left out: ", other_files_,
                           ", such as ", Quote(first_other_file_.string())));
  }

 private:
  int64_t entries_ = 0;
  int64_t other_files_ = 0;
  fs::path first_other_file_;
};

// An archive often unpacks to a folder that holds nothing but another.
const Folder& Unwrapped(const Folder& folder) {
  const bool wraps = folder.subfolders.size() == 1 && !folder.subfolders[0].subfolders.empty();
  return wraps ? Unwrapped(folder.subfolders[0]) : folder;
}

// The subfolder that has this name and holds classes. One that holds images directly may be the
// class "train", as in a data set of vehicles.
absl::StatusOr<const Folder*> FindPart(const Folder& root, Part part) {
  const Folder* found = nullptr;
  for (const Folder& folder : root.subfolders) {
    if (PartNamedBy(folder.path) != part || folder.subfolders.empty()) continue;
    // Unlabelled test images are often in a single subfolder, so that ImageFolder takes them.
    const Folder& inner = Unwrapped(folder);
    if (inner.subfolders.size() == 1 && part != Part::kTrain &&
        PartNamedBy(inner.subfolders[0].path) == part) {
      continue;
    }
    if (found != nullptr) {
      return InvalidArgument("both ", Quote(found->path.string()), " and ",
                             Quote(folder.path.string()), " could be the ",
                             part == Part::kTrain ? "training" : "test", " set");
    }
    found = &folder;
  }
  return found;
}

void AddImages(const Folder& folder, int32_t label, ImageFiles& images) {
  images.files.insert(images.files.end(), folder.images.begin(), folder.images.end());
  images.labels.resize(images.files.size(), label);
  for (const Folder& inner : folder.subfolders) AddImages(inner, label, images);
}

absl::Status AddClasses(const Folder& folder, ImageFiles& images) {
  for (const Folder& inner : folder.subfolders) {
    const auto name = std::ranges::lower_bound(images.classes, inner.path.filename().string());
    if (name == images.classes.end() || *name != inner.path.filename().string()) {
      return InvalidArgument("the class ", Quote(inner.path.string()), " has no training images");
    }
    AddImages(inner, static_cast<int32_t>(name - images.classes.begin()), images);
  }
  if (!folder.images.empty()) {
    images.notes.push_back(
        Concat("images that are in no class's folder are left out: ", folder.images.size(),
               ", such as ", Quote(folder.images[0].string())));
  }
  return absl::OkStatus();
}

absl::Status AddTrainingSet(const Folder& train, ImageFiles& images) {
  const auto is_part = [](const Folder& inner) { return PartNamedBy(inner.path) != Part::kNone; };
  if (train.subfolders.size() < 2 || std::ranges::all_of(train.subfolders, is_part)) {
    return InvalidArgument("the images in ", Quote(train.path.string()),
                           " are not sorted into two or more subfolders, one for each class");
  }
  if (train.subfolders.size() > Examples::kMaxClasses) {
    return InvalidArgument(Quote(train.path.string()), " has over ", Examples::kMaxClasses,
                           " classes");
  }
  for (const Folder& inner : train.subfolders) images.classes.push_back(inner.path.filename());
  for (const fs::path& path : train.imageless) {
    images.notes.push_back(Concat(Quote(path.string()), " has no images, and is no class"));
  }
  return AddClasses(train, images);
}

absl::Status AddParts(const Folder& root, ImageFiles& images) {
  MUSTER_ASSIGN_OR_RETURN(const Folder* const train, FindPart(root, Part::kTrain));
  if (train == nullptr) return AddTrainingSet(root, images);
  MUSTER_RETURN_IF_ERROR(AddTrainingSet(Unwrapped(*train), images));
  MUSTER_ASSIGN_OR_RETURN(const Folder* test, FindPart(root, Part::kTest));
  if (test == nullptr) {
    MUSTER_ASSIGN_OR_RETURN(test, FindPart(root, Part::kValidation));
  }
  for (const Folder& other : root.subfolders) {
    if (&other == train || &other == test) continue;
    images.notes.push_back(Concat("the images in ", Quote(other.path.string()), " are not used"));
  }
  if (test == nullptr) return absl::OkStatus();
  // A test set of a single class, whose images lie in subfolders, only looks like a wrapper.
  const bool has_class =
      std::ranges::binary_search(images.classes, test->subfolders[0].path.filename().string());
  const int64_t train_rows = std::ssize(images.files);
  MUSTER_RETURN_IF_ERROR(AddClasses(has_class ? *test : Unwrapped(*test), images));
  images.test_rows = std::ssize(images.files) - train_rows;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ImageFiles> ListImageFolder(const fs::path& folder) {
  Scanner scanner;
  MUSTER_ASSIGN_OR_RETURN(const Folder root, scanner.Scan(folder, 0));
  if (root.images.empty() && root.subfolders.empty()) {
    return NotFound("the folder ", Quote(folder.string()), " has no PNG or JPEG images");
  }
  ImageFiles images;
  MUSTER_RETURN_IF_ERROR(AddParts(Unwrapped(root), images));
  scanner.NoteOtherFiles(images.notes);
  return images;
}

}  // namespace muster::internal
