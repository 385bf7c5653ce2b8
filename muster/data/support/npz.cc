#include "muster/data/support/npz.h"

#include <zip.h>

#include <list>
#include <memory>

#include "muster/base/status.h"
#include "muster/base/support/files/file_system.h"
#include "muster/data/support/npy.h"

namespace muster::internal {
namespace {

constexpr std::string_view kSuffix = ".npy";
// A fixed date makes equal arrays give equal files. ZIP stores local time, so a time_t would
// come out differently in each time zone. These are noon on 1 January 2000, in ZIP's own fields.
constexpr zip_uint16_t kDosTime = 12 << 11;
constexpr zip_uint16_t kDosDate = (2000 - 1980) << 9 | 1 << 5 | 1;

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

// Fails for an entry that is whole, but stored in a way that we cannot undo.
absl::Status CheckStorage(zip_t* archive, zip_uint64_t index) {
  zip_stat_t entry;
  if (zip_stat_index(archive, index, 0, &entry) != 0) return Damaged(zip_strerror(archive));
  if (entry.encryption_method != ZIP_EM_NONE) {
    return InvalidArgument("it is encrypted; save it with numpy.savez");
  }
  if (zip_compression_method_supported(entry.comp_method, /*compress=*/0) != 0) {
    return absl::OkStatus();
  }
  const std::string method =
      entry.comp_method == ZIP_CM_LZMA ? "LZMA" : Concat("ZIP's method ", entry.comp_method);
  return InvalidArgument("it is compressed with ", method,
                         ", which is not supported; save it with numpy.savez_compressed");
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
      zip_file_set_dostime(archive, index, kDosTime, kDosDate, 0) != 0) {
    return absl::InternalError(zip_strerror(archive));
  }
  return absl::OkStatus();
}

// The bytes of the whole archive.
absl::StatusOr<std::string> Pack(const Value& arrays) {
  std::list<std::string> contents;
  ZipError error;
  const std::unique_ptr<zip_source_t, void (*)(zip_source_t*)> buffer(
      zip_source_buffer_create(nullptr, 0, 0, error.get()), zip_source_free);
  if (buffer == nullptr) return absl::InternalError(error.text());
  zip_source_keep(buffer.get());  // The archive drops its own reference when it is closed.
  Archive archive = Open(buffer.get(), ZIP_TRUNCATE, error);
  if (archive == nullptr) return absl::InternalError(error.text());
  MUSTER_RETURN_IF_ERROR(AddArrays(archive.get(), arrays, "", contents));
  if (contents.empty()) return InvalidArgument("there are no arrays");
  if (zip_close(archive.get()) != 0) return absl::InternalError(zip_strerror(archive.get()));
  std::ignore = archive.release();  // Closing it freed it.
  contents.clear();

  zip_stat_t packed;
  std::string bytes;
  if (zip_source_stat(buffer.get(), &packed) == 0 && zip_source_open(buffer.get()) == 0) {
    bytes.resize(packed.size);
    if (zip_source_read(buffer.get(), bytes.data(), bytes.size()) == std::ssize(bytes))
      return bytes;
  }
  return absl::InternalError(zip_error_strerror(zip_source_error(buffer.get())));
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
    NpzEntry& entry = entries.emplace_back();
    entry.name = name.substr(0, name.size() - kSuffix.size());
    if (absl::Status storage = CheckStorage(archive.get(), index); !storage.ok()) {
      entry.array = std::move(storage);
      continue;
    }
    MUSTER_ASSIGN_OR_RETURN(const std::string bytes, Unpack(archive.get(), index, limit));
    limit -= bytes.size();
    entry.array = DecodeNpy(bytes);
  }
  return entries;
}

absl::Status WriteNpz(const Value& arrays, const std::string& path) {
  const absl::StatusOr<std::string> bytes = Pack(arrays);
  MUSTER_RETURN_IF_ERROR(Annotate(bytes.status(), "writing ", Quote(path)));
  return WriteWholeFile(path, {*bytes}, Durability::kOnDisk);
}

}  // namespace muster::internal
