#include "muster/learning/training/batch_fit.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "muster/base/status.h"
#include "muster/builder/array.h"
#include "muster/builder/build.h"
#include "muster/builder/math.h"
#include "muster/data/support/numbers.h"
#include "muster/learning/support/batch_layout.h"

namespace muster::internal {
namespace {

// How one tensor of the model's batch is made. The steps apply in this order.
struct Conversion {
  int source = 0;  // The stored column.
  // If valid, float64 tensors that broadcast to a row, and undo its standardisation.
  Tensor scale;
  Tensor offset;
  Tensor class_labels;  // If valid, the int64 label of each class, as the file has it.
  bool is_pixels = false;
  int one_hot_depth = 0;
  bool moves_channels_first = false;
  Shape row;
  DType dtype = DType::kInvalid;
};

Expr Convert(const Conversion& how, const Expr& stored) {
  Expr x = stored[how.source];
  if (how.scale.valid()) {
    x = Cast(x, DType::kFloat64) * Constant(how.scale) + Constant(how.offset);
    if (!IsFloating(how.dtype)) x = Round(x);
  }
  if (how.class_labels.valid()) x = Gather(Constant(how.class_labels), x);
  if (how.one_hot_depth > 0) x = OneHot(x, how.one_hot_depth);
  if (how.moves_channels_first) x = Transpose(x, {0, 3, 1, 2});
  if (x.shape().sizes().AxesFrom(1) != how.row) x = Reshape(x, how.row.WithLeading(-1));
  if (how.is_pixels) x = Cast(x, how.dtype == DType::kFloat64 ? how.dtype : DType::kFloat32) / 255;
  return x.dtype() == how.dtype ? x : Cast(x, how.dtype);
}

Expr MakeBatch(const Type& type, const Expr& stored, std::span<const Conversion>& rest) {
  if (type.is_tensor()) return Convert(std::exchange(rest, rest.subspan(1)).front(), stored);
  std::vector<Field> fields;
  for (size_t i = 0; i < type.elements().size(); ++i) {
    fields.emplace_back(std::string(type.names()[i]), MakeBatch(type.elements()[i], stored, rest));
  }
  return Tuple(fields);
}

bool ChooseShape(const Shape& stored, const Shape& wanted, bool is_picture, Conversion& how) {
  how.moves_channels_first = MustMoveChannels(stored, wanted, is_picture);
  const std::optional<Shape> row = FitRowShape(
      how.moves_channels_first ? Shape{stored[2], stored[0], stored[1]} : stored, wanted);
  if (row) how.row = *row;
  return row.has_value();
}

// The first value that the model's dtype would change.
std::optional<double> FindUnfit(const Tensor& column, const Conversion& how) {
  // A whole number that was standardised as a float32 comes back only nearly whole.
  constexpr double kRoundingError = 0.01;
  if (IsFloating(how.dtype) || IsComplex(how.dtype) || column.dtype() == how.dtype ||
      how.one_hot_depth > 0) {
    return std::nullopt;
  }
  const Numbers values(column);
  for (int64_t i = 0; i < column.size(); ++i) {
    double value = values[i];
    if (how.scale.valid()) {
      const int64_t k = i % how.scale.size();
      value = value * how.scale.data<double>()[k] + how.offset.data<double>()[k];
      if (std::abs(value - std::round(value)) < kRoundingError) value = std::round(value);
    }
    if (!CanHold(how.dtype, value)) return value;
  }
  return std::nullopt;
}

class Fitter {
 public:
  Fitter(const ClientColumns& data, bool standardize)
      : data_(data),
        is_table_(!data.encoding.elements().empty()),
        undoes_scaling_(is_table_ && !data.is_for_model && !standardize) {}

  absl::StatusOr<std::vector<Conversion>> Fit(const BatchLayout& layout) const {
    if (!data_.are_arrays()) {
      MUSTER_RETURN_IF_ERROR(layout.CheckTakesExamples());
    } else if (data_.test.elements().size() != layout.columns.size()) {
      return InvalidArgument("the data has ", data_.test.elements().size(),
                             " arrays, and the model's batch is ", layout.type);
    }
    std::vector<Conversion> conversions;
    for (const BatchColumn& wanted : layout.columns) {
      absl::StatusOr<Conversion> how;
      if (data_.are_arrays()) {
        how = FitArray(static_cast<int>(conversions.size()), wanted);
      } else {
        how = &wanted == layout.labels() ? FitLabels(wanted) : FitInputs(wanted);
      }
      MUSTER_ASSIGN_OR_RETURN(conversions.emplace_back(), std::move(how));
    }
    return conversions;
  }

  Value Encoding() const {
    if (!undoes_scaling_) return data_.encoding;
    std::vector<Value> parts(data_.encoding.elements().begin(), data_.encoding.elements().end());
    // Offsets and scales take turns from the third part on. Pixels keep theirs.
    for (size_t i = HasPixels() ? 4 : 2; i < parts.size(); ++i) {
      parts[i] =
          Tensor::Vector<double>(std::vector<double>(parts[i].tensor().size(), i % 2 == 0 ? 0 : 1));
    }
    return Value::Tuple(std::move(parts), data_.encoding.names());
  }

 private:
  const Tensor& Stored(int source) const { return data_.test[source].tensor(); }
  const Tensor& Part(std::string_view name) const { return data_.encoding.Find(name)->tensor(); }
  bool HasPixels() const { return Stored(0).dtype() == DType::kUInt8; }

  absl::StatusOr<Conversion> FitArray(int source, const BatchColumn& wanted) const {
    Conversion how{
        .source = source,
        .is_pixels = Part("scale").data<double>()[source] != 1 && IsFloating(wanted.dtype)};
    const std::string what = "the rows of " + Quote(Part("features").data<std::string>()[source]);
    return Finish(std::move(how), wanted, what, /*is_picture=*/false);
  }

  absl::StatusOr<Conversion> FitInputs(const BatchColumn& wanted) const {
    Conversion how{.source = 0, .is_pixels = HasPixels() && IsFloating(wanted.dtype)};
    if (undoes_scaling_ && !HasPixels()) {
      how.scale = Part("scale");
      how.offset = Part("offset");
    }
    const bool is_image = Stored(0).rank() > 2;
    return Finish(std::move(how), wanted, is_image ? "the images" : "the features",
                  is_image && HasPixels());
  }

  absl::StatusOr<Conversion> FitLabels(const BatchColumn& wanted) const {
    Conversion how{.source = 1};
    const bool has_names = is_table_ && Part("classes").dtype() == DType::kString;
    if (data_.classes == 0) {
      if (undoes_scaling_) {
        how.scale = Part("label_scale");
        how.offset = Part("label_offset");
      }
    } else if (wanted.row.rank() == 1 && wanted.row[0] >= std::max(data_.classes, 2) &&
               IsFloating(wanted.dtype)) {
      how.one_hot_depth = static_cast<int>(wanted.row[0]);
    } else if (has_names && data_.classes > 2 && !IsInteger(wanted.dtype)) {
      return InvalidArgument("the labels are the names of ", data_.classes,
                             " classes, and the model takes ",
                             Type::Tensor(wanted.dtype, wanted.row.WithLeading(-1)));
    }
    // A built-in model's classes count from 0, whatever numbers the file has.
    if (data_.classes > 0 && is_table_ && !has_names && !data_.is_for_model)
      how.class_labels = Part("classes");
    return Finish(std::move(how), wanted, "the labels", /*is_picture=*/false);
  }

  absl::StatusOr<Conversion> Finish(Conversion how, const BatchColumn& wanted,
                                    std::string_view what, bool is_picture) const {
    how.dtype = wanted.dtype;
    const Tensor& stored = Stored(how.source);
    const Shape row = how.one_hot_depth > 0 ? Shape{how.one_hot_depth} : stored.shape().AxesFrom(1);
    const std::string takes =
        Concat(", and the model takes ", wanted.name.empty() ? "" : Quote(wanted.name) + " as ",
               Type::Tensor(wanted.dtype, wanted.row.WithLeading(-1)));
    if (!IsPlain(wanted.dtype) || !ChooseShape(row, wanted.row, is_picture, how)) {
      return InvalidArgument(what, " are ", Type::Tensor(stored.dtype(), row.WithLeading(-1)),
                             takes);
    }
    for (const Value* columns : {&data_.train, &data_.test}) {
      if (columns->elements().empty()) continue;
      if (const std::optional<double> unfit = FindUnfit((*columns)[how.source].tensor(), how)) {
        return InvalidArgument(what, " hold the number ", static_cast<float>(*unfit), takes);
      }
    }
    return how;
  }

  const ClientColumns& data_;
  bool is_table_;  // Whether it has an encoding.
  bool undoes_scaling_;
};

Type BatchTypeOf(const Value& columns) {
  std::vector<Type> types;
  for (const Value& column : columns.elements()) {
    types.push_back(
        Type::Tensor(column.tensor().dtype(), column.tensor().shape().AxesFrom(1).WithLeading(-1)));
  }
  return Type::Tuple(std::move(types), columns.names());
}

// `function` is a model's step or its evaluation.
absl::StatusOr<Computation> Taking(const Type& stored, const Computation& function,
                                   const Type& batch, std::span<const Conversion> conversions) {
  const Type parameter = *function.type()->parameter();
  const std::span<const Type> parts = parameter.elements();
  return Build(
      Type::Tuple({parts[0], parts[1], parts[2], stored}),
      [&](const Expr& weights, const Expr& buffers, const Expr& frozen, const Expr& columns) {
        std::span<const Conversion> rest = conversions;
        return Call(function, Tuple({weights, buffers, frozen, MakeBatch(batch, columns, rest)}));
      });
}

}  // namespace

absl::StatusOr<FittedModel> FitModel(Model model, const ClientColumns& data, bool standardize) {
  const Fitter fitter(data, standardize);
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Conversion> conversions,
                          fitter.Fit(BatchLayout(model.batch)));
  const Type stored = BatchTypeOf(data.test);
  MUSTER_ASSIGN_OR_RETURN(model.step, Taking(stored, model.step, model.batch, conversions));
  if (model.evaluate) {
    MUSTER_ASSIGN_OR_RETURN(model.evaluate,
                            Taking(stored, *model.evaluate, model.batch, conversions));
  }
  model.batch = stored;
  return FittedModel{std::move(model), fitter.Encoding()};
}

}  // namespace muster::internal
