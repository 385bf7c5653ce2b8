#include "muster/sites/data/rows.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/data/support/numbers.h"
#include "muster/learning/partition.h"
#include "muster/learning/support/batch_layout.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

using Form = ColumnRequest::Form;
using Missing = TableOptions::Missing;
using Rows = std::vector<int64_t>;

// The size of the batches of a sequence, if nothing says what it should be.
constexpr int64_t kUsualBatchSize = 32;
// Beyond this share of rows whose labels are no agreed class, the classes must be wrong.
constexpr double kMostUnknownLabels = 0.2;

const Type& BatchOf(const Type& type) { return type.is_sequence() ? type.element() : type; }

// The shape of what a column adds to a row of its tensor.
Shape ShapeOf(const ColumnRequest& request, const DataColumn& column) {
  if (request.form == Form::kIndicators) return {std::ssize(request.categories)};
  if (request.form == Form::kIndex) return {};
  const Shape row =
      request.image_shape.empty() ? column.values.shape().AxesFrom(1) : Shape(request.image_shape);
  return request.channels_first && row.rank() == 3 ? Shape{row[2], row[0], row[1]} : row;
}

absl::Status CheckColumnFits(const SiteTable& table, const ColumnRequest& request,
                             const DataColumn& column, DType dtype) {
  const auto fault = [&](const auto&... cause) {
    return InvalidArgument("the column ", Quote(column.name), " ", cause...);
  };
  if (request.form != Form::kValues) {
    if (column.width() > 1) return fault("has several numbers a row, and so no categories");
    return dtype == DType::kString ? fault("cannot be encoded as texts") : absl::OkStatus();
  }
  if (column.categories.has_value() != (dtype == DType::kString)) {
    return fault("holds ", column.categories ? "texts" : "numbers", ", and is asked for as ",
                 dtype);
  }
  const Shape row = column.values.shape().AxesFrom(1);
  const bool can_resize = table.images && column.name == kPixelsColumn;
  if (!request.image_shape.empty() && !can_resize && Shape(request.image_shape) != row) {
    return fault("has rows of ", row, ", and not of ", Shape(request.image_shape));
  }
  const size_t width = *ShapeOf(request, column).ElementCount();
  for (const std::vector<double>* numbers : {&request.offsets, &request.scales, &request.fills}) {
    if (numbers->size() > 1 && numbers->size() != width) return fault("does not fit its scaling");
  }
  return absl::OkStatus();
}

// The shape of a row of each tensor.
absl::StatusOr<std::vector<Shape>> RowShapes(const SiteTable& table, const DataRequest& request,
                                             const Type& type) {
  const bool has_row_axis = !type.is_sequence() || request.batch_size > 0;
  const std::vector<Type> tensors = BatchOf(type).Leaves();
  std::vector<std::vector<const ColumnRequest*>> parts(tensors.size());
  for (const ColumnRequest& column : request.columns) {
    if (column.tensor < 0 || column.tensor >= std::ssize(tensors)) {
      return InvalidArgument("the type ", type, " has no place for ", Quote(column.name));
    }
    parts[column.tensor].push_back(&column);
  }
  std::vector<Shape> shapes;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Type& tensor = tensors[i];
    if (parts[i].empty() || !tensor.is_tensor() || !tensor.shape().has_rank() ||
        !(IsPlain(tensor.dtype()) || tensor.dtype() == DType::kString) ||
        IsComplex(tensor.dtype()) ||
        (has_row_axis && (tensor.shape().sizes().empty() || tensor.shape().sizes()[0] >= 0))) {
      break;
    }
    Shape given;
    int64_t width = 0;
    for (const ColumnRequest* part : parts[i]) {
      MUSTER_ASSIGN_OR_RETURN(const DataColumn* const column, table.Find(part->name));
      MUSTER_RETURN_IF_ERROR(CheckColumnFits(table, *part, *column, tensor.dtype()));
      given = ShapeOf(*part, *column);
      width += *given.ElementCount();
    }
    if (parts[i].size() > 1) given = {width};
    const std::optional<Shape> row =
        FitRowShape(given, tensor.shape().sizes().AxesFrom(has_row_axis ? 1 : 0));
    if (!row) {
      return InvalidArgument("the column ", Quote(parts[i][0]->name),
                             parts[i].size() > 1 ? " and those beside it give" : " gives",
                             " rows of ", given, ", which do not fit ", tensor);
    }
    shapes.push_back(*row);
  }
  if (!shapes.empty() && shapes.size() == tensors.size()) return shapes;
  return InvalidArgument(
      "a site's rows are tensors whose first size is unknown, each with a column, and not ", type);
}

// The site holds out the last rows of one fixed order. If the driver could choose that order, it
// could compare two sets of rows that differ in one.
absl::StatusOr<Rows> ChooseRows(int64_t count, double test_share, bool is_test, bool shuffled,
                                int64_t least) {
  MUSTER_ASSIGN_OR_RETURN(HeldOut all, HoldOutExamples(std::vector<int32_t>(count), {}, 0, 0));
  int64_t held_out = 0;
  if (test_share > 0 && count >= 3 * least) {
    held_out = std::clamp<int64_t>(std::llround(test_share * static_cast<double>(count)), least,
                                   count - least);
  }
  const auto boundary = all.train.end() - held_out;
  Rows rows = is_test ? Rows(boundary, all.train.end()) : Rows(all.train.begin(), boundary);
  if (!shuffled) std::ranges::sort(rows);
  return rows;
}

// One column of a request, ready to be read a row at a time.
class Source {
 public:
  static absl::StatusOr<Source> Create(const SiteTable& table, const ColumnRequest& request) {
    MUSTER_ASSIGN_OR_RETURN(const DataColumn* const found, table.Find(request.name));
    Source source(request, request.form == Form::kValues ? *found : AsCategories(*found));
    DataColumn& column = source.column_;
    const std::vector<int64_t>& shape = request.image_shape;
    if (request.form != Form::kValues) {
      source.positions_ = MatchCategories(*column.categories, request.categories);
    } else if (!shape.empty() && Shape(shape) != column.values.shape().AxesFrom(1)) {
      const absl::StatusOr<Tensor> pixels =
          ReadPixels(*table.images, {ImageOptions::Size{shape[0], shape[1]}, shape[2]});
      if (!pixels.ok()) {
        LogWarning(pixels.status().message());  // It names a file, which the driver must not see.
        return FailedPrecondition("the images cannot be read as ", Shape(shape),
                                  "; the site's log says why");
      }
      column.values = *pixels;
    }
    source.width_ = *ShapeOf(request, column).ElementCount();
    return source;
  }

  const ColumnRequest& request() const { return request_; }
  const std::string& name() const { return column_.name; }
  int64_t width() const { return width_; }

  bool IsMissing(int64_t row) const {
    if (column_.categories) return CodeAt(row) == DataColumn::kNoCategory;
    if (!IsFloating(column_.values.dtype())) return false;
    const Numbers values(column_.values);
    for (int64_t k = 0; k < width_; ++k) {
      if (std::isnan(values[row * width_ + k])) return true;
    }
    return false;
  }

  // Whether a row that lacks this value can be used all the same.
  bool CanBeFilled() const {
    if (request_.is_label || request_.form == Form::kIndex) return false;
    return column_.categories || !request_.fills.empty();
  }

  bool IsUnknownClass(int64_t row) const {
    const bool needs_class =
        request_.form == Form::kIndex || (request_.form == Form::kIndicators && request_.is_label);
    return needs_class && !IsMissing(row) && PositionAt(row) == DataColumn::kNoCategory;
  }

  std::string TextAt(int64_t row) const {
    return IsMissing(row) ? "" : (*column_.categories)[CodeAt(row)];
  }

  // Scaled values are kept within `bound` of 0.
  void Read(int64_t row, double bound, std::span<double> out) const {
    if (request_.form == Form::kIndex) {
      out[0] = PositionAt(row);
      return;
    }
    if (request_.form == Form::kIndicators) {
      std::ranges::fill(out, 0);
      if (PositionAt(row) != DataColumn::kNoCategory) out[PositionAt(row)] = 1;
      return;
    }
    const Numbers values(column_.values);
    const bool moves = request_.channels_first && column_.values.rank() == 4;
    const int64_t channels = moves ? column_.values.dim(3) : 1;
    for (int64_t k = 0; k < width_; ++k) {
      const auto at = [&](const std::vector<double>& all) { return all[all.size() > 1 ? k : 0]; };
      double value = values[row * width_ + k];
      if (std::isnan(value)) value = at(request_.fills);
      if (!request_.offsets.empty()) value -= at(request_.offsets);
      if (!request_.scales.empty()) value = std::clamp(value / at(request_.scales), -bound, bound);
      out[moves ? k % channels * (width_ / channels) + k / channels : k] = value;
    }
  }

 private:
  Source(const ColumnRequest& request, DataColumn column)
      : request_(request), column_(std::move(column)) {}

  int32_t CodeAt(int64_t row) const { return column_.values.data<int32_t>()[row]; }
  int32_t PositionAt(int64_t row) const {
    return IsMissing(row) ? DataColumn::kNoCategory : positions_[CodeAt(row)];
  }

  const ColumnRequest& request_;
  DataColumn column_;
  std::vector<int32_t> positions_;  // Of each of the column's categories among the request's.
  int64_t width_ = 0;
};

// It looks at whole columns, since the driver could otherwise choose the rows that it asks about.
absl::Status CheckNothingIsMissing(const SiteTable& table, const DataRequest& request) {
  for (const ColumnRequest& wanted : request.columns) {
    MUSTER_ASSIGN_OR_RETURN(const DataColumn* const column, table.Find(wanted.name));
    if (!FindMissingValue(*column)) continue;
    return InvalidArgument("the column ", Quote(column->name),
                           " has missing values; give --missing drop or --missing fill to go on");
  }
  return absl::OkStatus();
}

absl::Status LeaveOutUnusableRows(const Source& source, Missing missing, int64_t least,
                                  Rows& rows) {
  const auto is_missing = [&](int64_t row) { return source.IsMissing(row); };
  if (missing == Missing::kDrop || !source.CanBeFilled()) std::erase_if(rows, is_missing);

  const auto before = static_cast<double>(rows.size());
  const auto unknown = static_cast<int64_t>(
      std::erase_if(rows, [&](int64_t row) { return source.IsUnknownClass(row); }));
  if (unknown >= least && static_cast<double>(unknown) > kMostUnknownLabels * before) {
    return FailedPrecondition(
        "many rows have a value in ", Quote(source.name()),
        " that is too rare to be named as a class; give --regression to predict "
        "a number, or list the classes in --classes");
  }
  if (unknown > 0) {
    LogWarning(unknown, " rows are left out, as their ", Quote(source.name()),
               " is none of the federation's classes");
  }
  return absl::OkStatus();
}

template <typename T>
void Store(std::span<const double> numbers, T* out) {
  for (const double number : numbers) {
    if constexpr (kIsNarrowFloat<T>) {
      *out++ = T(static_cast<float>(number));
    } else {
      *out++ = static_cast<T>(number);
    }
  }
}

absl::StatusOr<Tensor> MakeTensor(std::span<const Source* const> sources, const Rows& rows,
                                  DType dtype, const Shape& row_shape, double bound) {
  MUSTER_ASSIGN_OR_RETURN(Tensor tensor,
                          Tensor::Allocate(dtype, row_shape.WithLeading(std::ssize(rows))));
  std::vector<double> numbers;
  const auto fits = [&](double number) { return IsFloating(dtype) || CanHold(dtype, number); };
  int64_t next = 0;
  for (const int64_t row : rows) {
    for (const Source* source : sources) {
      const int64_t at = std::exchange(next, next + source->width());
      if (dtype == DType::kString) {
        tensor.mutable_data<std::string>()[at] = source->TextAt(row);
        continue;
      }
      numbers.resize(source->width());
      source->Read(row, bound, numbers);
      if (!std::ranges::all_of(numbers, fits)) {
        return FailedPrecondition("the column ", Quote(source->name()), " has a number that ",
                                  dtype, " cannot hold");
      }
      MUSTER_RETURN_IF_ERROR(Dispatch(kReals | kBools, dtype, [&]<typename T>() {
        Store(numbers, tensor.mutable_data<T>() + at);
      }));
    }
  }
  return tensor;
}

}  // namespace

DataRequest RequestForType(const Type& type, std::span<const std::string> columns) {
  DataRequest request;
  const Type& batch = BatchOf(type);
  for (int64_t i = 0; i < std::ssize(columns); ++i) {
    request.columns.push_back({.name = columns[i], .tensor = batch.is_tuple() ? i : 0});
  }
  for (int64_t i = 0; columns.empty() && batch.is_tuple() && i < std::ssize(batch.elements());
       ++i) {
    request.columns.push_back({.name = std::string(batch.names()[i]), .tensor = i});
  }
  const auto has_row_axis = [](const Type& leaf) {
    return leaf.is_tensor() && !leaf.shape().sizes().empty() && leaf.shape().sizes()[0] < 0;
  };
  if (std::ranges::all_of(batch.Leaves(), has_row_axis)) request.batch_size = kUsualBatchSize;
  return request;
}

absl::Status CheckRowsFit(const SiteTable& table, const DataRequest& request, const Type& type) {
  return RowShapes(table, request, type).status();
}

absl::StatusOr<EncodedRows> EncodeRows(const SiteTables& tables, const DataRequest& request,
                                       const Type& type, int64_t least_rows) {
  const bool is_test = request.kind == DataRequest::Kind::kTestRows;
  const SiteTable& table = is_test && tables.test ? *tables.test : tables.train;
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Shape> shapes, RowShapes(table, request, type));
  if (request.missing == Missing::kError) {
    MUSTER_RETURN_IF_ERROR(CheckNothingIsMissing(table, request));
  }
  MUSTER_ASSIGN_OR_RETURN(Rows rows,
                          ChooseRows(table.rows(), tables.test ? 0 : request.test_share,
                                     is_test && !tables.test, request.shuffled, least_rows));
  std::vector<Source> sources;
  for (const ColumnRequest& column : request.columns) {
    MUSTER_ASSIGN_OR_RETURN(Source source, Source::Create(table, column));
    MUSTER_RETURN_IF_ERROR(LeaveOutUnusableRows(source, request.missing, least_rows, rows));
    sources.push_back(std::move(source));
  }
  if (std::ssize(rows) < least_rows) {
    if (!is_test) return FailedPrecondition("the site has fewer than ", least_rows, " usable rows");
    rows.clear();
  }

  // No site may tell its least or greatest value, so the agreed scale cannot make room for a far
  // one. Test rows stay as they are, so that their figures are those of the saved model.
  const double bound = is_test ? std::numeric_limits<double>::infinity() : kFurthestValue;
  const std::vector<Type> leaves = BatchOf(type).Leaves();
  std::vector<Tensor> tensors;
  for (int64_t i = 0; i < std::ssize(leaves); ++i) {
    std::vector<const Source*> parts;
    for (const Source& source : sources) {
      if (source.request().tensor == i) parts.push_back(&source);
    }
    MUSTER_ASSIGN_OR_RETURN(tensors.emplace_back(),
                            MakeTensor(parts, rows, leaves[i].dtype(), shapes[i], bound));
  }
  EncodedRows encoded{ColumnsInStructure(BatchOf(type), tensors), std::ssize(rows)};
  if (!type.is_sequence()) return encoded;
  MUSTER_ASSIGN_OR_RETURN(
      encoded.value,
      Sequence::FromSlices(encoded.value, request.batch_size > 0 ? std::optional(request.batch_size)
                                                                 : std::nullopt));
  return encoded;
}

}  // namespace muster::internal
