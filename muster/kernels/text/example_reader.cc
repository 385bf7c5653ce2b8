#include "muster/kernels/text/example_reader.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "muster/base/status.h"

// An Example's field 1 is a message whose field 1 maps names to features. A feature holds one list,
// in the field that says its dtype, and a list's values are its field 1.

namespace muster::internal {
namespace {

using google::protobuf::io::CodedInputStream;

enum class WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

struct Field {
  uint32_t number;
  WireType type;
  std::string_view bytes;  // Its value, as it is on the wire and without any length before it.
};

CodedInputStream StreamOver(std::string_view bytes) {
  return CodedInputStream(reinterpret_cast<const uint8_t*>(bytes.data()),
                          static_cast<int>(bytes.size()));
}

// Moves past a field's value, and gives where that starts; or -1 if it is malformed.
int SkipValue(WireType type, CodedInputStream& in) {
  const int start = in.CurrentPosition();
  uint64_t varint = 0;
  int length = 0;
  switch (type) {
    case WireType::kVarint:
      return in.ReadVarint64(&varint) ? start : -1;
    case WireType::kFixed64:
      return in.Skip(sizeof(uint64_t)) ? start : -1;
    case WireType::kFixed32:
      return in.Skip(sizeof(uint32_t)) ? start : -1;
    case WireType::kDelimited:
      return in.ReadVarintSizeAsInt(&length) && in.Skip(length) ? in.CurrentPosition() - length
                                                                : -1;
  }
  return -1;
}

// False if the message is malformed, or `visit` says so.
bool ForEachField(std::string_view message, absl::FunctionRef<bool(const Field&)> visit) {
  CodedInputStream in = StreamOver(message);
  while (in.CurrentPosition() < message.size()) {
    const uint32_t tag = in.ReadTag();
    const auto type = static_cast<WireType>(tag & 7);
    const int start = tag >> 3 == 0 ? -1 : SkipValue(type, in);
    if (start < 0) return false;
    if (!visit({tag >> 3, type, message.substr(start, in.CurrentPosition() - start)})) return false;
  }
  return true;
}

bool ForEachFirstField(std::string_view message, absl::FunctionRef<bool(std::string_view)> visit) {
  return ForEachField(message, [&](const Field& field) {
    return field.number != 1 || field.type != WireType::kDelimited || visit(field.bytes);
  });
}

using Features = std::map<std::string_view, std::string_view>;

bool ReadEntry(std::string_view entry, Features& features) {
  std::string_view key;
  std::string_view feature;
  const bool valid = ForEachField(entry, [&](const Field& field) {
    if (field.number == 1) key = field.bytes;
    if (field.number == 2) feature = field.bytes;
    return field.type == WireType::kDelimited;
  });
  features[key] = feature;
  return valid;
}

// Numbers may come packed or one to a field, and their bytes are alike either way.
bool AppendValues(const Field& field, FeatureColumn& column) {
  const bool delimited = field.type == WireType::kDelimited;
  if (column.dtype == DType::kString) {
    column.strings.push_back(field.bytes);
    return delimited;
  }
  if (column.dtype == DType::kFloat32) {
    const size_t count = field.bytes.size() / sizeof(float);
    if (count > 0) {
      column.floats.resize(column.floats.size() + count);
      std::memcpy(&*(column.floats.end() - static_cast<int64_t>(count)), field.bytes.data(),
                  count * sizeof(float));
    }
    return (delimited || field.type == WireType::kFixed32) &&
           count * sizeof(float) == field.bytes.size();
  }
  CodedInputStream in = StreamOver(field.bytes);
  for (uint64_t value = 0; in.CurrentPosition() < field.bytes.size();) {
    if (!in.ReadVarint64(&value)) return false;
    column.integers.push_back(static_cast<int64_t>(value));
  }
  return delimited || field.type == WireType::kVarint;
}

int64_t CountValues(const FeatureColumn& column) {
  return std::ssize(column.floats) + std::ssize(column.integers) + std::ssize(column.strings);
}

absl::Status ReadFeature(std::string_view feature, FeatureColumn& column) {
  constexpr std::array kListDTypes = {DType::kInvalid, DType::kString, DType::kFloat32,
                                      DType::kInt64};
  const int64_t before = CountValues(column);
  DType found = DType::kInvalid;
  const bool valid = ForEachField(feature, [&](const Field& list) {
    if (list.number >= kListDTypes.size() || list.type != WireType::kDelimited) return false;
    found = kListDTypes[list.number];
    return found == column.dtype && ForEachField(list.bytes, [&](const Field& values) {
             return values.number != 1 || AppendValues(values, column);
           });
  });
  if (found != DType::kInvalid && found != column.dtype) {
    return InvalidArgument("the feature ", Quote(column.key), " holds ", found, ", not ",
                           column.dtype);
  }
  if (!valid) return InvalidArgument("the feature ", Quote(column.key), " is malformed");
  column.counts.push_back(found == DType::kInvalid ? FeatureColumn::kMissing
                                                   : CountValues(column) - before);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Tensor> FeatureColumn::Values() const {
  if (dtype == DType::kFloat32) return Tensor::Vector<float>(floats);
  if (dtype == DType::kInt64) return Tensor::Vector<int64_t>(integers);
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kString, {std::ssize(strings)}));
  std::ranges::copy(strings, out.mutable_data<std::string>());
  return out;
}

int64_t FeatureColumn::Longest() const {
  int64_t longest = 0;
  for (const int64_t count : counts) longest = std::max(longest, count);
  return longest;
}

absl::Status ReadExample(std::string_view example, std::span<FeatureColumn> columns) {
  Features features;
  const auto read_entry = [&](std::string_view entry) { return ReadEntry(entry, features); };
  const auto read_map = [&](std::string_view map) { return ForEachFirstField(map, read_entry); };
  if (example.size() > std::numeric_limits<int>::max() || !ForEachFirstField(example, read_map)) {
    return InvalidArgument(Quote(example), " is not a serialized Example");
  }
  for (FeatureColumn& column : columns) {
    MUSTER_RETURN_IF_ERROR(ReadFeature(features[column.key], column));
  }
  return absl::OkStatus();
}

// The lists are field 2, a map like the features. The steps of a list are its field 1.
absl::StatusOr<std::vector<int64_t>> ReadFeatureLists(std::string_view example,
                                                      std::span<FeatureColumn> columns) {
  Features lists;
  const auto read_map = [&](const Field& field) {
    return field.number != 2 || ForEachFirstField(field.bytes, [&](std::string_view entry) {
             return ReadEntry(entry, lists);
           });
  };
  if (example.size() > std::numeric_limits<int>::max() || !ForEachField(example, read_map)) {
    return InvalidArgument(Quote(example), " is not a serialized SequenceExample");
  }
  std::vector<int64_t> steps;
  for (FeatureColumn& column : columns) {
    const auto list = lists.find(column.key);
    steps.push_back(list == lists.end() ? FeatureColumn::kMissing : 0);
    if (list == lists.end()) continue;
    absl::Status status;
    const bool valid = ForEachFirstField(list->second, [&](std::string_view step) {
      ++steps.back();
      status = ReadFeature(step, column);
      return status.ok();
    });
    MUSTER_RETURN_IF_ERROR(status);
    if (!valid) return InvalidArgument("the feature list ", Quote(column.key), " is malformed");
  }
  return steps;
}

}  // namespace muster::internal
