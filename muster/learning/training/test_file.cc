// Format 1 has the arrays format, clients, rows, x, y, and those of the encoding. It is for labels
// that are classes, and for a built-in model. Format 2 is for all other data. It adds classes and
// for_model, and may have the arrays 0, 1, ... in place of x and y.
#include "muster/learning/training/test_file.h"

#include <algorithm>

#include "muster/base/status.h"
#include "muster/base/support/files/file_system.h"
#include "muster/data/support/table.h"

namespace muster::internal {
namespace {

absl::StatusOr<Value> ColumnsIn(const SplitArrays& arrays) {
  const bool has_names = arrays["x"].valid();
  std::vector<Value> columns;
  if (has_names) columns = {arrays["x"], arrays["y"]};
  while (!has_names && arrays[Concat(columns.size())].valid())
    columns.emplace_back(arrays[Concat(columns.size())]);
  const auto is_column = [&](const Value& value) {
    const Tensor& column = value.tensor();
    return IsPlain(column.dtype()) && !IsComplex(column.dtype()) && column.rank() > 0 &&
           column.dim(0) == columns[0].tensor().dim(0);
  };
  if (columns.empty() || !std::ranges::all_of(columns, is_column)) return NotFromSplit();
  return Value::Tuple(std::move(columns), has_names ? Names{"x", "y"} : Names());
}

absl::StatusOr<Value> EncodingIn(const SplitArrays& arrays, bool has_label_scaling) {
  std::vector<std::string> names = {"classes", "features", "offset", "scale"};
  if (has_label_scaling) names.insert(names.end(), {"label_offset", "label_scale"});
  std::vector<Value> parts;
  for (const std::string& name : names) parts.emplace_back(arrays["encoding/" + name]);
  const auto is_list = [&](size_t i, DType dtype) {
    return arrays.Has("encoding/" + names[i], dtype, 1);
  };
  const auto size = [&](size_t i) { return parts[i].tensor().size(); };
  bool is_valid = (is_list(0, DType::kString) || is_list(0, DType::kInt64)) &&
                  is_list(1, DType::kString) && size(1) == size(2);
  for (size_t offset = 2; offset < parts.size(); offset += 2) {
    is_valid = is_valid && is_list(offset, DType::kFloat64) &&
               is_list(offset + 1, DType::kFloat64) && size(offset) > 0 &&
               size(offset) == size(offset + 1);
  }
  if (!is_valid) return NotFromSplit();
  return Value::Tuple(std::move(parts), std::move(names));
}

}  // namespace

absl::Status WriteTestFile(const ClientColumns& data, const std::filesystem::path& file) {
  const bool is_first_format = data.classes > 0 && !data.is_for_model;
  std::vector<Value> parts = {int64_t{is_first_format ? 1 : 2}, data.num_clients(),
                              data.starts.back()};
  std::vector<std::string> names = {"format", "clients", "rows"};
  for (size_t i = 0; i < data.test.elements().size(); ++i) {
    parts.push_back(data.test[i]);
    names.push_back(data.are_arrays() ? Concat(i) : Concat(data.test.names()[i]));
  }
  parts.push_back(data.encoding);
  names.emplace_back("encoding");
  if (!is_first_format) {
    parts.insert(parts.end(), {int64_t{data.classes}, data.is_for_model});
    names.insert(names.end(), {"classes", "for_model"});
  }
  return WriteNpz(Value::Tuple(std::move(parts), std::move(names)), file);
}

absl::StatusOr<DriverData> ReadTestFile(const std::filesystem::path& file) {
  MUSTER_ASSIGN_OR_RETURN(const SplitArrays arrays, SplitArrays::Read(file, 1, 2));
  if (!arrays.Has("clients", DType::kInt64, 0) || !arrays.Has("rows", DType::kInt64, 0))
    return NotFromSplit();
  ClientColumns data;
  int64_t classes = arrays["encoding/classes"].size();
  if (arrays["format"].scalar<int64_t>() > 1) {
    if (!arrays.Has("classes", DType::kInt64, 0) || !arrays.Has("for_model", DType::kBool, 0))
      return NotFromSplit();
    classes = arrays["classes"].scalar<int64_t>();
    data.is_for_model = arrays["for_model"].scalar<bool>();
  }
  MUSTER_ASSIGN_OR_RETURN(data.test, ColumnsIn(arrays));
  MUSTER_ASSIGN_OR_RETURN(data.encoding, EncodingIn(arrays, classes == 0 && !data.are_arrays()));
  const bool is_whole =
      data.are_arrays()
          ? data.encoding[1].tensor().size() == std::ssize(data.test.elements())
          : arrays["x"].rank() >= 2 && (classes == 0 || arrays.Has("y", DType::kInt32, 1));
  if (!is_whole || classes < 0 || classes > Examples::kMaxClasses) return NotFromSplit();
  data.classes = static_cast<int32_t>(classes);
  return DriverData{std::move(data), arrays["clients"].scalar<int64_t>(),
                    arrays["rows"].scalar<int64_t>()};
}

absl::StatusOr<SplitArrays> SplitArrays::Read(const std::filesystem::path& file, int64_t oldest,
                                              int64_t newest) {
  MUSTER_ASSIGN_OR_RETURN(const std::string bytes, ReadWholeFile(file));
  SplitArrays arrays;
  MUSTER_ASSIGN_OR_RETURN(arrays.entries, DecodeNpz(bytes, kMaxTableBytes));
  if (!arrays.Has("format", DType::kInt64, 0)) return NotFromSplit();
  MUSTER_RETURN_IF_ERROR(CheckSplitFormat(arrays["format"].scalar<int64_t>(), oldest, newest));
  return arrays;
}

Tensor SplitArrays::operator[](std::string_view name) const {
  const auto entry = std::ranges::find(entries, name, &NpzEntry::name);
  return entry == entries.end() ? Tensor() : entry->array.value_or(Tensor());
}

bool SplitArrays::Has(std::string_view name, DType dtype, int rank) const {
  const Tensor array = (*this)[name];
  return array.dtype() == dtype && array.rank() == rank;
}

absl::Status CheckSplitFormat(int64_t format, int64_t oldest, int64_t newest) {
  if (format >= oldest && format <= newest) return absl::OkStatus();
  return FailedPrecondition("it is in format ", format, ", and this Muster reads format ",
                            oldest < newest ? Concat(oldest, " to ") : "", newest);
}

absl::Status NotFromSplit() { return InvalidArgument("it is not what `muster split` writes"); }

}  // namespace muster::internal
