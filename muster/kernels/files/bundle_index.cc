#include "muster/kernels/files/bundle_index.h"

#include <leveldb/env.h>
#include <leveldb/iterator.h>
#include <leveldb/options.h>
#include <leveldb/table.h>

#include <bit>
#include <cstring>
#include <new>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "muster/kernels/files/file_stream.h"
#include "muster/serialization/support/codec.h"

namespace muster::internal {
namespace {

// A BundleHeaderProto, which the index has under the empty name.
struct Header {
  static constexpr int kOurVersion = 1;

  static Header Read(Reader& in) {
    enum Field : uint8_t { kNumShards = 1, kEndianness, kVersion, kMinConsumer = 2 };
    Header header;
    for (const int field : in.Fields()) {
      if (field == kNumShards) header.num_shards = in.Signed();
      if (field == kEndianness) header.big_endian = in.Bool();
      if (field == kVersion) in.Each(kMinConsumer, [&] { header.oldest_reader = in.Signed(); });
    }
    return header;
  }

  int64_t num_shards = 0;
  bool big_endian = false;
  int64_t oldest_reader = 0;
};

// A TensorSliceProto.
Slice ReadSlice(Reader& in) {
  enum Field : uint8_t { kExtent = 1, kStart = 1, kLength };
  Slice slice;
  in.Each(kExtent, [&] {
    Extent& extent = slice.emplace_back();
    for (const int field : in.Fields()) {
      if (field == kStart) extent.start = in.Signed();
      if (field == kLength) extent.length = in.Signed();
    }
  });
  return slice;
}

// A BundleEntryProto.
BundleEntry ReadEntry(Reader& in) {
  enum Field : uint8_t { kDType = 1, kShape, kShard, kOffset, kSize, kChecksum, kSlices };
  BundleEntry entry;
  std::string checksum;
  for (const int field : in.Fields()) {
    if (field == kDType) entry.dtype = static_cast<DType>(in.Unsigned());
    if (field == kShape) entry.shape = ReadShapeProto(in).sizes();
    if (field == kShard) entry.shard = in.Signed();
    if (field == kOffset) entry.offset = in.Unsigned();
    if (field == kSize) entry.size = in.Unsigned();
    if (field == kChecksum) in.AppendFixed(sizeof(entry.checksum), checksum);
    if (field == kSlices) entry.slices.push_back(ReadSlice(in));
  }
  if (!checksum.empty()) std::memcpy(&entry.checksum, checksum.data(), sizeof(entry.checksum));
  if (!entry.shape.ElementCount()) in.Refuse("a tensor cannot have the shape ", entry.shape);
  return entry;
}

// Appends a number that is -1 or more in TensorFlow's "ordered code": big-endian, in the fewest
// bytes that leave room in front for a one bit for each byte, and then a zero bit.
void AppendOrdered(int64_t number, std::string& key) {
  if (number < 0) {
    key += '\x7F';
    return;
  }
  const auto bits = static_cast<uint64_t>(number);
  const int length = static_cast<int>(std::bit_width(bits)) / 7 + 1;
  std::string bytes(length, '\0');
  for (int i = 0; i < std::min(length, 8); ++i)
    bytes[length - 1 - i] = static_cast<char>(bits >> (8 * i));
  for (int i = 0; i < length; ++i)
    bytes[i / 8] = static_cast<char>(bytes[i / 8] | (0x80 >> (i % 8)));
  key += bytes;
}

// The name of a slice's entry: a zero, the tensor's name with escapes, the rank and the extents.
std::string SliceKey(std::string_view name, const Slice& slice) {
  std::string key(1, '\0');
  for (const char byte : name) {
    key += byte;
    if (byte == '\0' || byte == '\xFF') key += static_cast<char>(~byte);
  }
  key += {'\0', '\1'};
  key += slice.empty() ? std::string(1, '\0') : std::string{'\1', static_cast<char>(slice.size())};
  for (const Extent& extent : slice) {
    AppendOrdered(extent.start, key);
    AppendOrdered(extent.length, key);
  }
  return key;
}

}  // namespace

// A LevelDB table in memory. Its errors hold only the reason.
class BundleIndex::Table final : private leveldb::RandomAccessFile {
 public:
  explicit Table(std::string bytes) : bytes_(std::move(bytes)) {}

  absl::Status Open() {
    return Guarded([&] {
      leveldb::Options options;
      options.paranoid_checks = true;
      leveldb::Table* table = nullptr;
      const leveldb::Status status = leveldb::Table::Open(options, this, bytes_.size(), &table);
      table_.reset(table);
      return status;
    });
  }

  absl::StatusOr<std::optional<std::string>> Find(std::string_view key) const {
    const leveldb::Slice wanted(key.data(), key.size());
    std::optional<std::string> value;
    MUSTER_RETURN_IF_ERROR(WithCursor([&](leveldb::Iterator& cursor) {
      cursor.Seek(wanted);
      if (cursor.Valid() && cursor.key() == wanted) value = cursor.value().ToString();
    }));
    return value;
  }

  absl::StatusOr<std::string> LastKey() const {
    std::string key;
    MUSTER_RETURN_IF_ERROR(WithCursor([&](leveldb::Iterator& cursor) {
      cursor.SeekToLast();
      if (cursor.Valid()) key = cursor.key().ToString();
    }));
    return key;
  }

 private:
  // LevelDB allocates a block before it reads it, and the size comes from the file.
  static absl::Status Guarded(absl::FunctionRef<leveldb::Status()> step) try {
    const leveldb::Status status = step();
    return status.ok() ? absl::OkStatus() : absl::DataLossError(status.ToString());
  } catch (const std::bad_alloc&) {
    return absl::DataLossError("a block is larger than the memory");
  }

  absl::Status WithCursor(absl::FunctionRef<void(leveldb::Iterator&)> use) const {
    return Guarded([&] {
      leveldb::ReadOptions options;
      options.verify_checksums = true;
      const std::unique_ptr<leveldb::Iterator> cursor(table_->NewIterator(options));
      use(*cursor);
      return cursor->status();
    });
  }

  leveldb::Status Read(uint64_t offset, size_t count, leveldb::Slice* result,
                       char* /*scratch*/) const override {
    // LevelDB asks for a block and its trailer, so a smaller count means that their sum wrapped.
    constexpr size_t kTrailerBytes = 5;
    if (count < kTrailerBytes || offset > bytes_.size() || count > bytes_.size() - offset) {
      return leveldb::Status::Corruption("a block lies outside the file");
    }
    *result = {bytes_.data() + offset, count};
    return leveldb::Status::OK();
  }

  std::string bytes_;
  std::unique_ptr<leveldb::Table> table_;
};

BundleIndex::BundleIndex(std::string_view prefix) : prefix_(prefix) {}
BundleIndex::~BundleIndex() = default;

absl::StatusOr<std::shared_ptr<const BundleIndex>> BundleIndex::Read(const RunContext& run,
                                                                     std::string_view prefix) {
  MUSTER_ASSIGN_OR_RETURN(std::string bytes, FileStream::ReadWhole(run, PathFor(prefix)));
  auto index = std::make_shared<BundleIndex>(prefix);
  index->table_ = std::make_unique<Table>(std::move(bytes));
  if (const absl::Status opened = index->table_->Open(); !opened.ok()) {
    return index->Damaged(FromAbsl(opened.message()));
  }
  MUSTER_RETURN_IF_ERROR(index->ReadHeader());
  return index;
}

absl::Status BundleIndex::ReadHeader() {
  const absl::StatusOr<std::optional<std::string>> message = table_->Find("");
  if (!message.ok()) return Damaged(FromAbsl(message.status().message()));
  if (!message->has_value()) return Damaged("it has no header");
  const absl::StatusOr<Header> header = Decode(**message, Header::Read);
  if (!header.ok()) return Damaged(FromAbsl(header.status().message()));
  if (header->big_endian || header->oldest_reader > Header::kOurVersion) {
    return Unimplemented("the file ", Quote(PathFor(prefix_)), " was written ",
                         header->big_endian ? "on a big-endian machine" : "in a later format");
  }
  num_shards_ = header->num_shards;
  return absl::OkStatus();
}

absl::StatusOr<BundleEntry> BundleIndex::Find(std::string_view name) const {
  const absl::StatusOr<std::optional<std::string>> message = table_->Find(name);
  if (!message.ok()) return Damaged(FromAbsl(message.status().message()));
  if (name.empty() || !message->has_value()) {
    return NotFound("the file ", Quote(PathFor(prefix_)), " lists no tensor ", Quote(name));
  }
  absl::StatusOr<BundleEntry> entry = Decode(**message, ReadEntry);
  if (!entry.ok()) return Damaged(FromAbsl(entry.status().message()));
  if (entry->shard < 0 || entry->shard >= num_shards_) {
    return Damaged(Concat("there is no shard ", entry->shard, " among ", num_shards_));
  }
  return entry;
}

absl::StatusOr<BundleEntry> BundleIndex::FindSlice(std::string_view name,
                                                   const Slice& slice) const {
  absl::StatusOr<BundleEntry> entry = Find(SliceKey(name, slice));
  if (absl::IsNotFound(entry.status())) return Damaged("a slice that it lists has no entry");
  return entry;
}

absl::StatusOr<std::string> BundleIndex::LastName() const {
  absl::StatusOr<std::string> name = table_->LastKey();
  if (!name.ok()) return Damaged(FromAbsl(name.status().message()));
  return name;
}

std::string BundleIndex::ShardPath(int64_t shard) const {
  return absl::StrFormat("%s.data-%05d-of-%05d", prefix_, shard, num_shards_);
}

absl::Status BundleIndex::Damaged(std::string_view reason) const {
  return DamagedFile(PathFor(prefix_), reason);
}

}  // namespace muster::internal
