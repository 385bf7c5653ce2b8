#include "muster/data/support/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include <nlohmann/json.hpp>

#include "muster/base/status.h"
#include "muster/base/support/files/output_file.h"

namespace muster::internal {
namespace {

using Json = nlohmann::json;

// Enough for 100,000 tensors. Parsed JSON can take fifty times the memory of its text.
constexpr uint64_t kMaxHeaderBytes = 16 << 20;
constexpr size_t kAlignment = 8;
constexpr const char* kMetadata = "__metadata__";

struct Encoding {
  std::string_view name;
  DType dtype;
};
constexpr auto kEncodings = std::to_array<Encoding>({{"F32", DType::kFloat32},
                                                     {"F64", DType::kFloat64},
                                                     {"F16", DType::kFloat16},
                                                     {"BF16", DType::kBFloat16},
                                                     {"I8", DType::kInt8},
                                                     {"I16", DType::kInt16},
                                                     {"I32", DType::kInt32},
                                                     {"I64", DType::kInt64},
                                                     {"U8", DType::kUInt8},
                                                     {"U16", DType::kUInt16},
                                                     {"U32", DType::kUInt32},
                                                     {"U64", DType::kUInt64},
                                                     {"BOOL", DType::kBool},
                                                     {"C64", DType::kComplex64}});

struct Entry {
  std::string name;
  DType dtype;
  Shape shape;
  int64_t begin;
  int64_t end;
};

// The header's field as a list of sizes. JSON is never copied here, since that would recurse.
absl::StatusOr<Shape> SizesIn(const Json& entry, const char* field) {
  const auto is_size = [](const Json& number) {
    return number.is_number_unsigned() && std::in_range<int64_t>(number.get<uint64_t>());
  };
  const auto list = entry.find(field);
  if (list == entry.end() || !list->is_array() || list->size() > Tensor::kMaxRank ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    return InvalidArgument("it has no valid ", field);
  }
  Shape sizes;
  for (const Json& number : *list) sizes.push_back(number.get<int64_t>());
  return sizes;
}

absl::StatusOr<Entry> ReadEntry(const std::string& name, const Json& entry) {
  const auto dtype = entry.find("dtype");
  if (name.empty() || dtype == entry.end() || !dtype->is_string())
    return InvalidArgument("it needs a name and a dtype");
  const std::string& dtype_name = dtype->get_ref<const std::string&>();
  const auto* const encoding = std::ranges::find(kEncodings, dtype_name, &Encoding::name);
  if (encoding == kEncodings.end())
    return InvalidArgument("the dtype ", Quote(dtype_name), " is not supported");
  MUSTER_ASSIGN_OR_RETURN(Shape shape, SizesIn(entry, "shape"));
  MUSTER_ASSIGN_OR_RETURN(const Shape offsets, SizesIn(entry, "data_offsets"));
  if (offsets.size() != 2 || offsets[0] > offsets[1])
    return InvalidArgument("it has no valid data_offsets");
  const auto width = static_cast<int64_t>(ElementSize(encoding->dtype));
  const int64_t bytes = offsets[1] - offsets[0];
  if (bytes % width != 0 || shape.ElementCount() != bytes / width) {
    return InvalidArgument(bytes, " bytes cannot hold ", encoding->dtype, shape);
  }
  return Entry{name, encoding->dtype, std::move(shape), offsets[0], offsets[1]};
}

// The tensors must cover the bytes exactly, which also finds a name that the header repeats.
absl::Status CheckCover(std::span<const Entry> entries, int64_t size) {
  int64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != covered) {
      return InvalidArgument("the tensor ", Quote(entry.name),
                             " overlaps another, or follows a gap");
    }
    covered = entry.end;
  }
  if (covered == size) return absl::OkStatus();
  return Error(absl::StatusCode::kDataLoss, "it is ", covered > size ? "cut short" : "too long",
               ": its header promises ", covered, " bytes of tensors, and it has ", size);
}

absl::StatusOr<std::string_view> HeaderOf(std::string_view file) {
  uint64_t size = 0;
  if (file.size() <= sizeof(size) || file[sizeof(size)] != '{')
    return InvalidArgument("it is no safetensors file");
  std::memcpy(&size, file.data(), sizeof(size));
  if (size > kMaxHeaderBytes) {
    return InvalidArgument("it is no safetensors file, or its header has over ", kMaxHeaderBytes,
                           " bytes");
  }
  if (size > file.size() - sizeof(size))
    return absl::DataLossError("it is cut short within its header");
  return file.substr(sizeof(size), size);
}

absl::StatusOr<Tensor> TensorOf(const Entry& entry, std::span<const std::byte> data,
                                std::shared_ptr<const void> owner) {
  const std::span<const std::byte> bytes = data.subspan(entry.begin, entry.end - entry.begin);
  const auto is_no_bool = [](std::byte value) { return value > std::byte{1}; };
  if (entry.dtype == DType::kBool && std::ranges::any_of(bytes, is_no_bool)) {
    return InvalidArgument("the tensor ", Quote(entry.name), " has a bool that is neither 0 nor 1");
  }
  return Tensor::Borrow(entry.dtype, entry.shape, bytes, std::move(owner));
}

std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

absl::StatusOr<Safetensors> DecodeSafetensors(std::string file) {
  const auto owner = std::make_shared<const std::string>(std::move(file));
  MUSTER_ASSIGN_OR_RETURN(const std::string_view text, HeaderOf(*owner));
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return InvalidArgument("its header is not valid JSON");
  Safetensors content;
  std::vector<Entry> entries;
  for (const auto& [name, item] : header.items()) {
    if (name == kMetadata) {
      for (const auto& [key, value] : item.items()) {
        if (value.is_string()) content.metadata[key] = value.get<std::string>();
      }
      continue;
    }
    absl::StatusOr<Entry> entry = ReadEntry(name, item);
    if (!entry.ok())
      return InvalidArgument("the tensor ", Quote(name), ": ", entry.status().message());
    entries.push_back(*std::move(entry));
  }
  std::ranges::stable_sort(entries, {},
                           [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  const auto data = std::as_bytes(std::span(*owner)).subspan(sizeof(uint64_t) + text.size());
  MUSTER_RETURN_IF_ERROR(CheckCover(entries, std::ssize(data)));
  std::vector<Value> tensors;
  std::vector<std::string> names;
  for (const Entry& entry : entries) {
    MUSTER_ASSIGN_OR_RETURN(tensors.emplace_back(), TensorOf(entry, data, owner));
    names.push_back(entry.name);
  }
  content.tensors = Value::Tuple(std::move(tensors), std::move(names));
  return content;
}

absl::Status WriteSafetensors(const Safetensors& content, const std::string& path) {
  const Value& tensors = content.tensors;
  // With the widest elements first, every tensor is aligned for a reader that maps the file.
  std::vector<size_t> order(tensors.elements().size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return ElementSize(tensors[i].tensor().dtype()); });

  // A JSON object would sort the names. Readers show them in the header's order.
  std::string header = Concat("{", Dump(kMetadata), ":", Dump(content.metadata));
  size_t offset = 0;
  for (const size_t i : order) {
    const Tensor& tensor = tensors[i].tensor();
    const auto* const encoding = std::ranges::find(kEncodings, tensor.dtype(), &Encoding::dtype);
    if (encoding == kEncodings.end() || tensors.names()[i].empty()) {
      return InvalidArgument("a safetensors file cannot hold ", tensor.TypeString(),
                             " under the name ", Quote(tensors.names()[i]));
    }
    const Json entry = {{"dtype", encoding->name},
                        {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                        {"data_offsets", {offset, offset + tensor.byte_size()}}};
    header += Concat(",", Dump(tensors.names()[i]), ":", Dump(entry));
    offset += tensor.byte_size();
  }
  header += '}';
  header.append(-header.size() % kAlignment, ' ');

  MUSTER_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path));
  const uint64_t size = header.size();
  file.Write({reinterpret_cast<const char*>(&size), sizeof(size)});
  file.Write(header);
  for (const size_t i : order) {
    const Tensor& tensor = tensors[i].tensor();
    file.Write({reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size()});
  }
  return std::move(file).Commit(Durability::kOnDisk);
}

}  // namespace muster::internal
