#include "muster/learning/internal/npz.h"

#include <zip.h>

#include <list>
#include <memory>

#include "muster/base/status.h"
#include "muster/learning/internal/npy.h"

namespace muster::internal {
namespace {

constexpr std::string_view kSuffix = ".npy";
// A fixed date makes equal arrays give equal files.
constexpr time_t kDate = 946728000;

using Archive = std::unique_ptr<zip_t, void (*)(zip_t*)>;

class ZipError {
 public:
  ZipError() { zip_error_init(&error_); }
  ZipError(const ZipError&) = delete;
  ZipError& operator=(const ZipError&) = delete;
  ~ZipError() { zip_error_fini(&error_); }

  zip_error_t* get() { return &error_; }
  const char* text() { return zip_error_strerror(&error_); }

 private:
  zip_error_t error_{};
};

// Takes over `source`, which may be null.
Archive Open(zip_source_t* source, int flags, ZipError& error) {
  Archive archive(source == nullptr ? nullptr : zip_open_from_source(source, flags, error.get()),
                  zip_discard);
  if (archive == nullptr) zip_source_free(source);
  return archive;
}

absl::Status Damaged(const char* cause) {
  return Error(absl::StatusCode::kDataLoss, "the archive is damaged or cut short: ", cause);
}

// The size that an entry claims is not trusted.
absl::StatusOr<std::string> Unpack(zip_t* archive, zip_uint64_t index, size_t limit) {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> entry(zip_fopen_index(archive, index, 0),
                                                                zip_fclose);
  if (entry == nullptr) return Damaged(zip_strerror(archive));
  std::string bytes;
  std::array<char, 1 << 14> block;
  while (const zip_int64_t count = zip_fread(entry.get(), block.data(), block.size())) {
    if (count < 0) return Damaged(zip_file_strerror(entry.get()));
    if (bytes.size() + count > limit) return ResourceExhausted("it unpacks to too many bytes");
    bytes.append(block.data(), count);
  }
  return bytes;
}

// The archive reads `contents` when it is closed.
absl::Status AddArrays(zip_t* archive, const Value& value, const std::string& name,
                       std::list<std::string>& contents) {
  if (value.is_tuple()) {
    for (size_t i = 0; i < value.elements().size(); ++i) {
      const std::string part = value.names()[i].empty() ? Concat(i) : Concat(value.names()[i]);
      MUSTER_RETURN_IF_ERROR(
          AddArrays(archive, value[i], name.empty() ? part : Concat(name, "/", part), contents));
    }
    return absl::OkStatus();
  }
  if (!value.is_tensor()) return InvalidArgument(Quote(name), " is not a tensor");
  MUSTER_ASSIGN_OR_RETURN(contents.emplace_back(), EncodeNpy(value.tensor()));
  zip_source_t* const source =
      zip_source_buffer(archive, contents.back().data(), contents.back().size(), 0);
  const zip_int64_t index =
      source == nullptr ? -1 : zip_file_add(archive, Concat(name, kSuffix).c_str(), source, 0);
  if (index < 0) zip_source_free(source);
  if (index < 0 || zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) != 0 ||
      zip_file_set_mtime(archive, index, kDate, 0) != 0) {
    return absl::InternalError(zip_strerror(archive));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<NpzEntry>> DecodeNpz(std::string_view file, size_t limit) {
  ZipError error;
  const Archive archive =
      Open(zip_source_buffer_create(file.data(), file.size(), 0, error.get()), ZIP_RDONLY, error);
  if (archive == nullptr) return Damaged(error.text());
  std::vector<NpzEntry> entries;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    const char* const stored_name = zip_get_name(archive.get(), index, 0);
    if (stored_name == nullptr) return Damaged(zip_strerror(archive.get()));
    const std::string name = stored_name;
    if (!name.ends_with(kSuffix) || name.starts_with("__MACOSX/")) continue;
    MUSTER_ASSIGN_OR_RETURN(const std::string bytes, Unpack(archive.get(), index, limit));
    limit -= bytes.size();
    entries.push_back({name.substr(0, name.size() - kSuffix.size()), DecodeNpy(bytes)});
  }
  return entries;
}

absl::Status WriteNpz(const Value& arrays, const std::string& path) {
  const auto failure = [&](const char* cause) {
    return Error(absl::StatusCode::kUnknown, "cannot write ", Quote(path), ": ", cause);
  };
  std::list<std::string> contents;
  ZipError error;
  Archive archive = Open(zip_source_file_create(path.c_str(), 0, -1, error.get()),
                         ZIP_CREATE | ZIP_TRUNCATE, error);
  if (archive == nullptr) return failure(error.text());
  MUSTER_RETURN_IF_ERROR(
      Annotate(AddArrays(archive.get(), arrays, "", contents), "writing ", Quote(path)));
  if (zip_close(archive.get()) != 0) return failure(zip_strerror(archive.get()));
  std::ignore = archive.release();  // Closing it freed it.
  return absl::OkStatus();
}

}  // namespace muster::internal
