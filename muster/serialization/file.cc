// docs/reference/file-format.md describes the layout.

#include "muster/serialization/file.h"

#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>

#include "muster/base/support/files/file_plan.h"
#include "muster/base/support/files/output_file.h"
#include "muster/serialization/support/codec.h"
#include "muster/values/support/buffer_pool.h"

namespace muster {
namespace {

using internal::Rope;
using internal::SharedBytes;

// No Protobuf message starts with this: its first byte has a wire type that does not exist.
constexpr std::string_view kMagic = "\x8FMUSTER\n";
constexpr uint32_t kVersion = 1;

using File = std::unique_ptr<std::FILE, decltype([](std::FILE* file) { std::fclose(file); })>;

absl::Status SystemError(std::string_view verb) {
  return absl::ErrnoToStatus(errno, Concat("cannot ", verb, " the file"));
}

template <typename T>
std::string_view BytesOf(const T& number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

uint32_t Extend(uint32_t checksum, std::string_view bytes) {
  if (bytes.empty()) return checksum;
  return crc32_z(checksum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

void WriteParts(const std::vector<Rope>& parts, internal::OutputFile& file) {
  uint32_t checksum = 0;
  const auto write = [&](std::string_view bytes) {
    checksum = Extend(checksum, bytes);
    file.Write(bytes);
  };
  write(kMagic);
  write(BytesOf(kVersion));
  write(BytesOf(static_cast<uint32_t>(parts.size())));
  for (const Rope& part : parts) write(BytesOf(uint64_t{SizeOf(part)}));
  for (const Rope& part : parts) {
    for (const SharedBytes& piece : part) write(piece.bytes);
  }
  write(BytesOf(uint32_t{checksum}));
}

class FileReader {
 public:
  absl::Status Open(const std::string& path) {
    struct stat facts{};
    if (stat(path.c_str(), &facts) != 0) return SystemError("open");
    if (!S_ISREG(facts.st_mode)) return InvalidArgument("this is not a regular file");
    file_.reset(std::fopen(path.c_str(), "rbe"));
    left_ = facts.st_size;
    return file_ ? absl::OkStatus() : SystemError("open");
  }

  // Reads nothing.
  bool HasMagic() const {
    std::string start(kMagic.size(), '\0');
    return pread(fileno(file_.get()), start.data(), start.size(), 0) > 0 && start == kMagic;
  }

  absl::StatusOr<Value> ReadValue() {
    if (!HasMagic()) return InvalidArgument("this is not a file of Muster's");
    MUSTER_RETURN_IF_ERROR(Read(kMagic.size()).status());
    MUSTER_ASSIGN_OR_RETURN(const auto version, ReadNumber<uint32_t>());
    if (version != kVersion) {
      return Unimplemented("the file has version ", version, ", and this Muster reads ", kVersion);
    }
    MUSTER_ASSIGN_OR_RETURN(const std::vector<SharedBytes> parts, ReadParts());
    const uint32_t expected = checksum_;
    MUSTER_ASSIGN_OR_RETURN(const auto checksum, ReadNumber<uint32_t>());
    if (checksum != expected || left_ != 0) {
      return absl::DataLossError("the file is damaged: its checksum or its length is wrong");
    }
    return internal::DecodeFromParts(parts);
  }

  absl::StatusOr<Computation> ReadComputation() {
    if (HasMagic()) {
      MUSTER_ASSIGN_OR_RETURN(const Value value, ReadValue());
      if (value.is_computation()) return value.computation();
      return InvalidArgument("the file holds a value that is not a computation");
    }
    if (left_ > internal::kMaxMessageBytes) return InvalidArgument("this is not a computation");
    MUSTER_ASSIGN_OR_RETURN(const SharedBytes message, Read(left_));
    absl::StatusOr<Computation> parsed = internal::Decode(message.bytes, internal::ReadComputation);
    if (!absl::IsInvalidArgument(parsed.status())) return parsed;
    return InvalidArgument("this is neither a file of Muster's nor a Computation message: ",
                           parsed.status().message());
  }

 private:
  absl::StatusOr<SharedBytes> Read(uint64_t size) {
    if (size > left_) return absl::DataLossError("the file is cut short");
    const std::shared_ptr<void> buffer = internal::AllocateBuffer(std::max<size_t>(size, 1));
    if (std::fread(buffer.get(), 1, size, file_.get()) != size) {
      return std::ferror(file_.get()) != 0 ? SystemError("read")
                                           : absl::DataLossError("the file is cut short");
    }
    const std::string_view bytes(static_cast<const char*>(buffer.get()), size);
    left_ -= size;
    checksum_ = Extend(checksum_, bytes);
    return SharedBytes{bytes, buffer};
  }

  template <typename T>
  absl::StatusOr<T> ReadNumber() {
    MUSTER_ASSIGN_OR_RETURN(const SharedBytes read, Read(sizeof(T)));
    T number = 0;
    std::memcpy(&number, read.bytes.data(), sizeof(T));
    return number;
  }

  absl::StatusOr<std::vector<SharedBytes>> ReadParts() {
    MUSTER_ASSIGN_OR_RETURN(const auto count, ReadNumber<uint32_t>());
    std::vector<uint64_t> sizes;
    while (sizes.size() < count) {
      MUSTER_ASSIGN_OR_RETURN(sizes.emplace_back(), ReadNumber<uint64_t>());
    }
    std::vector<SharedBytes> parts;
    for (const uint64_t size : sizes) {
      MUSTER_ASSIGN_OR_RETURN(parts.emplace_back(), Read(size));
    }
    return parts;
  }

  File file_;
  uint64_t left_ = 0;
  uint32_t checksum_ = 0;
};

template <typename T>
absl::StatusOr<T> Load(const std::string& path, absl::StatusOr<T> (FileReader::*read)()) try {
  FileReader file;
  const absl::Status opened = file.Open(path);
  absl::StatusOr<T> loaded = opened.ok() ? (file.*read)() : opened;
  return loaded.ok() ? std::move(loaded) : Annotate(loaded.status(), "file ", Quote(path));
} catch (...) {
  return Annotate(StatusFromCurrentException(), "file ", Quote(path));
}

}  // namespace

absl::Status SaveValue(const std::string& path, const Value& value) {
  MUSTER_RETURN_IF_ERROR(internal::CheckExtension(path, ".muster"));
  const absl::StatusOr<std::vector<Rope>> parts = internal::EncodeInParts(value);
  MUSTER_RETURN_IF_ERROR(Annotate(parts.status(), "file ", Quote(path)));
  struct stat existing{};
  if (stat(path.c_str(), &existing) == 0 && !S_ISREG(existing.st_mode)) {
    return InvalidArgument("cannot replace ", Quote(path), ", which is not a regular file");
  }
  MUSTER_ASSIGN_OR_RETURN(internal::OutputFile file, internal::OutputFile::Create(path));
  WriteParts(*parts, file);
  return std::move(file).Commit(internal::Durability::kOnDisk);
}

absl::StatusOr<Value> LoadValue(const std::string& path) {
  return Load(path, &FileReader::ReadValue);
}

absl::StatusOr<Computation> LoadComputation(const std::string& path) {
  return Load(path, &FileReader::ReadComputation);
}

}  // namespace muster
