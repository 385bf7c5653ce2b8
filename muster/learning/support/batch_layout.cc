#include "muster/learning/support/batch_layout.h"

#include <algorithm>
#include <cmath>

#include "muster/base/status.h"
#include "muster/data/support/named_arrays.h"
#include "muster/learning/round/trees.h"

namespace muster::internal {
namespace {

// The most channels of an image: red, green, blue and alpha.
constexpr int64_t kMostChannels = 4;

void AddColumns(const Type& type, std::string_view name, std::vector<BatchColumn>& columns) {
  if (type.is_tensor()) {
    columns.push_back({std::string(name), type.dtype(), type.shape().sizes().AxesFrom(1)});
    return;
  }
  for (size_t i = 0; i < type.elements().size(); ++i)
    AddColumns(type.elements()[i], type.names()[i], columns);
}

// The wanted row with all its sizes, if the stored one differs from it only by axes of size 1.
std::optional<Shape> MatchAxes(const Shape& stored, const Shape& wanted) {
  if (PartialShape(wanted).Accepts(stored)) return stored;
  Shape matched = wanted;
  auto next = stored.begin();
  const auto is_long = [](int64_t size) { return size != 1; };
  for (int64_t& size : matched) {
    if (size == 1) continue;
    next = std::find_if(next, stored.end(), is_long);
    if (next == stored.end() || (size >= 0 && size != *next)) return std::nullopt;
    size = *next++;
  }
  return std::none_of(next, stored.end(), is_long) ? std::optional(matched) : std::nullopt;
}

bool Flattens(const Shape& stored, const Shape& wanted) {
  return wanted.rank() == 1 && (wanted[0] < 0 || wanted[0] == stored.ElementCount());
}

}  // namespace

BatchLayout::BatchLayout(const Type& batch) : type(batch) {
  AddColumns(batch, "", columns);
  if (columns.size() != 2 || NamesLabels(columns[1].name)) return;
  const auto is_single = [](const BatchColumn& column) { return column.row.ElementCount() == 1; };
  labels_first = NamesLabels(columns[0].name) ||
                 (is_single(columns[0]) && IsInteger(columns[0].dtype) && !is_single(columns[1]));
}

std::vector<std::string> BatchLayout::Names() const {
  std::vector<std::string> names;
  for (const BatchColumn& column : columns) names.push_back(column.name);
  return names;
}

absl::Status BatchLayout::CheckTakesExamples() const {
  if (columns.size() <= 2) return absl::OkStatus();
  return InvalidArgument("the model's batch is ", type,
                         ", and this data gives only inputs and labels; save an array "
                         "for each of its tensors in an .npz file");
}

std::optional<Shape> FitRowShape(const Shape& stored, const Shape& wanted) {
  if (std::optional<Shape> row = MatchAxes(stored, wanted)) return row;
  if (Flattens(stored, wanted)) return Shape{*stored.ElementCount()};
  if (stored.rank() == 1 && wanted.ElementCount() == stored[0]) return wanted;
  return std::nullopt;
}

bool MustMoveChannels(const Shape& stored, const Shape& wanted, bool is_picture) {
  const bool could_move = stored.rank() == 3 && stored[2] > 1 && stored[2] <= kMostChannels;
  if (!could_move || (!is_picture && MatchAxes(stored, wanted))) return false;
  return MatchAxes({stored[2], stored[0], stored[1]}, wanted) ||
         (is_picture && Flattens(stored, wanted));
}

ImageOptions ImagesFor(const Shape& row, ImageOptions options) {
  const auto is_channels = [](int64_t size) { return size == 1 || size == 3; };
  Shape sides;
  if (row.rank() == 2) {
    sides = row;
    options.channels = options.channels.value_or(1);
  } else if (row.rank() == 3 && (is_channels(row[0]) || is_channels(row[2]))) {
    sides = is_channels(row[0]) ? row.AxesFrom(1) : row.Axes(0, 2);
    options.channels = options.channels.value_or(is_channels(row[0]) ? row[0] : row[2]);
  }
  if (!options.size && sides.rank() == 2 && sides.ElementCount())
    options.size = {sides[0], sides[1]};
  return options;
}

bool CanHold(DType dtype, double number) {
  const int bits = dtype == DType::kBool ? 1 : 8 * static_cast<int>(ElementSize(dtype));
  const double end = std::ldexp(1, IsSignedInteger(dtype) ? bits - 1 : bits);
  return number == std::trunc(number) && number < end &&
         number >= (IsSignedInteger(dtype) ? -end : 0);
}

Value ColumnsInStructure(const Type& batch, std::span<const Tensor> columns) {
  return Unflatten(batch, columns);
}

}  // namespace muster::internal
