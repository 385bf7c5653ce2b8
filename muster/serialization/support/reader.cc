#include "muster/serialization/support/reader.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream.h>

#include <algorithm>
#include <bit>

#include "muster/values/support/buffer_pool.h"

namespace muster::internal {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors travel as they lie in memory");

class PieceStream final : public google::protobuf::io::ZeroCopyInputStream {
 public:
  explicit PieceStream(std::span<const std::string_view> pieces)
      : pieces_(pieces.begin(), pieces.end()) {}

  bool Next(const void** data, int* size) override {
    if (!Refill()) return false;
    *data = rest_.data();
    *size = static_cast<int>(std::min(rest_.size(), kMaxMessageBytes));
    Advance(*size);
    return true;
  }
  void BackUp(int count) override {
    rest_ = {rest_.data() - count, rest_.size() + count};
    position_ -= count;
  }
  bool Skip(int count) override {
    while (count > 0 && Refill()) {
      const int step = static_cast<int>(std::min<size_t>(count, rest_.size()));
      Advance(step);
      count -= step;
    }
    return count == 0;
  }
  int64_t ByteCount() const override { return position_; }

 private:
  bool Refill() {
    while (rest_.empty() && next_ < pieces_.size()) rest_ = pieces_[next_++];
    return !rest_.empty();
  }
  void Advance(int count) {
    rest_.remove_prefix(count);
    position_ += count;
  }

  const std::vector<std::string_view> pieces_;
  size_t next_ = 0;
  std::string_view rest_;
  int64_t position_ = 0;
};

}  // namespace

struct Reader::Stream {
  explicit Stream(std::span<const std::string_view> message) : pieces(message) {}
  PieceStream pieces;
  google::protobuf::io::CodedInputStream coded{&pieces};
};

Reader::Reader(std::span<const std::string_view> pieces)
    : stream_(std::make_unique<Stream>(pieces)) {
  size_t total = 0;
  for (const std::string_view piece : pieces) total += piece.size();
  if (total > kMaxMessageBytes) {
    Fail(ResourceExhausted("a message of ", total, " bytes is above Protobuf's limit of 2 GiB"));
  } else {
    size_ = static_cast<int>(total);
  }
}

Reader::~Reader() = default;

void Reader::Check(bool well_formed) {
  if (well_formed) return;
  Refuse("the message is malformed or cut short near byte ", stream_->coded.CurrentPosition());
}

bool Reader::Use(WireType expected) {
  if (ok()) Check(std::exchange(wire_type_, WireType::kUsed) == expected);
  return ok();
}

int Reader::Enter() { return stream_->coded.PushLimit(Use(WireType::kSized) ? size_ : 0); }

void Reader::Leave(int outer_limit) {
  if (ok()) Check(stream_->coded.Skip(stream_->coded.BytesUntilLimit()));
  wire_type_ = WireType::kUsed;
  stream_->coded.PopLimit(outer_limit);
}

void Reader::SkipField() {
  auto& coded = stream_->coded;
  uint64_t ignored = 0;
  switch (std::exchange(wire_type_, WireType::kUsed)) {
    case WireType::kUsed:
      return;
    case WireType::kVarint:
      return Check(coded.ReadVarint64(&ignored));
    case WireType::kFixed64:
      return Check(coded.Skip(8));
    case WireType::kSized:
      return Check(coded.Skip(size_));
    case WireType::kFixed32:
      return Check(coded.Skip(4));
  }
  Check(false);
}

int Reader::NextField() {
  auto& coded = stream_->coded;
  if (ok()) SkipField();
  if (!ok() || coded.BytesUntilLimit() == 0) return 0;
  const uint32_t tag = coded.ReadTag();
  const auto field = static_cast<int>(tag >> 3);
  wire_type_ = static_cast<WireType>(tag & 7);
  Check(field != 0);
  if (wire_type_ == WireType::kSized) {
    Check(coded.ReadVarintSizeAsInt(&size_) && size_ <= coded.BytesUntilLimit());
  }
  return ok() ? field : 0;
}

void Reader::Each(int field, absl::FunctionRef<void()> read) {
  for (const int found : Fields()) {
    if (found == field) read();
  }
}

absl::Status Reader::Try(absl::FunctionRef<void()> read) {
  // Only a field that has a size can be stepped over from within.
  const bool recoverable = ok() && wire_type_ == WireType::kSized;
  const int end = stream_->coded.CurrentPosition() + (recoverable ? size_ : 0);
  read();
  if (ok() || !recoverable) return status_;
  absl::Status failure = std::exchange(status_, absl::OkStatus());
  wire_type_ = WireType::kUsed;
  Check(stream_->coded.Skip(end - stream_->coded.CurrentPosition()));
  return failure;
}

uint64_t Reader::Unsigned() {
  uint64_t value = 0;
  if (Use(WireType::kVarint)) Check(stream_->coded.ReadVarint64(&value));
  return ok() ? value : 0;
}

double Reader::Double() {
  uint64_t bits = 0;
  if (Use(WireType::kFixed64)) Check(stream_->coded.ReadLittleEndian64(&bits));
  return std::bit_cast<double>(bits);
}

size_t Reader::Size() { return ok() && wire_type_ == WireType::kSized ? size_ : 0; }

void Reader::CopyTo(void* out) {
  if (Use(WireType::kSized) && size_ > 0) Check(stream_->coded.ReadRaw(out, size_));
}

std::string Reader::Text() {
  std::string text(Size(), '\0');
  CopyTo(text.data());
  return text;
}

std::string Reader::TextOf(int field) {
  std::string text;
  Each(field, [&] { text = Text(); });
  return text;
}

SharedBytes Reader::AlignedBytes() {
  const size_t size = Size();
  const std::shared_ptr<void> buffer = AllocateBuffer(std::max<size_t>(size, 1));
  CopyTo(buffer.get());
  return {{static_cast<const char*>(buffer.get()), size}, buffer};
}

void Reader::AppendVarints(std::vector<int64_t>& out) {
  if (wire_type_ == WireType::kVarint) return out.push_back(Signed());
  const FieldRange packed(*this);
  while (ok() && stream_->coded.BytesUntilLimit() > 0) {
    wire_type_ = WireType::kVarint;
    out.push_back(Signed());
  }
}

void Reader::AppendFixed(size_t width, std::string& out) {
  if (wire_type_ == (width == 4 ? WireType::kFixed32 : WireType::kFixed64)) {
    wire_type_ = WireType::kSized;
    size_ = static_cast<int>(width);
  }
  const size_t start = out.size();
  Check(Size() % width == 0);
  out.resize(start + Size());
  CopyTo(out.data() + start);
}

bool Reader::Expand(uint64_t bytes) {
  if (bytes > kMaxMessageBytes - expanded_) {
    Fail(ResourceExhausted("the tensors of one message may not expand by more than 2 GiB"));
  } else {
    expanded_ += bytes;
  }
  return ok();
}

}  // namespace muster::internal
