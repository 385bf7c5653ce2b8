// Turns a table's columns into a model's inputs.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "absl/strings/numbers.h"
#include "muster/base/status.h"
#include "muster/data/tables/columns.h"

namespace muster::internal {
namespace {

using Rows = std::vector<int64_t>;

struct Scaling {
  float Apply(double value) const { return static_cast<float>((value - offset) / scale); }

  double offset = 0;
  double scale = 1;
};

// For each position in a row, or with `pooled` one for all of them.
std::vector<Scaling> Standardize(const DataColumn& column, std::span<const int64_t> rows,
                                 bool pooled, double narrowing) {
  struct Moments {
    double count = 0;
    double sum = 0;
    double squares = 0;
    double least = std::numeric_limits<double>::infinity();
    double most = -std::numeric_limits<double>::infinity();
  };
  const Numbers values(column.values);
  const int64_t width = column.width();
  std::vector<Moments> all(pooled ? 1 : width);
  const auto for_each_value = [&](auto add) {
    for (const int64_t row : rows) {
      for (int64_t i = 0; i < width; ++i) {
        const double value = values[row * width + i];
        if (!std::isnan(value)) add(all[pooled ? 0 : i], value);
      }
    }
  };
  for_each_value([](Moments& m, double value) {
    ++m.count;
    m.sum += value;
    m.least = std::min(m.least, value);
    m.most = std::max(m.most, value);
  });
  for_each_value([](Moments& m, double value) {
    const double deviation = value - m.sum / m.count;
    m.squares += deviation * deviation;
  });
  std::vector<Scaling> scalings;
  for (const Moments& m : all) {
    Scaling& scaling = scalings.emplace_back();
    if (m.count > 0) scaling.offset = std::clamp(m.sum / m.count, m.least, m.most);
    if (!(m.least < m.most)) continue;
    const double furthest = std::max(m.most - scaling.offset, scaling.offset - m.least);
    scaling.scale = std::max({narrowing * std::sqrt(m.squares / m.count), furthest / kFurthestValue,
                              std::numeric_limits<double>::min()});
  }
  return scalings;
}

// Writes the features of the rows in `order`, and records how.
class Encoder {
 public:
  Encoder(const Rows& order, Rows train, bool standardize)
      : order_(order), train_(std::move(train)), standardize_(standardize) {
    std::ranges::sort(train_);
  }

  absl::StatusOr<Tensor> Encode(std::vector<DataColumn> features) {
    const Tensor& first = features[0].values;
    const bool images = features.size() == 1 && (first.rank() == 3 || first.rank() == 4);
    // Models divide uint8 pixels by 255, which suits only images that use most of that range.
    if (images && first.dtype() == DType::kUInt8 &&
        std::ranges::max(first.values<uint8_t>()) > 127) {
      return CopyPixels(features[0]);
    }
    double numbers = 0;
    for (const DataColumn& column : features) {
      width_ += column.categories ? std::ssize(*column.categories) : column.width();
      if (!column.categories) numbers += static_cast<double>(column.width());
    }
    const Shape input = images ? first.shape().AxesFrom(1) : Shape{width_};
    MUSTER_ASSIGN_OR_RETURN(inputs_,
                            Tensor::Zeros(DType::kFloat32, input.WithLeading(std::ssize(order_))));
    const double narrowing = std::sqrt(std::max(1.0, numbers / kTotalVariance));
    for (DataColumn& column : features) {
      if (column.categories) {
        AddIndicators(column);
      } else {
        AddNumbers(column, images, narrowing);
      }
      column = {};  // A large table would otherwise be in memory twice.
    }
    return std::move(inputs_);
  }

  // For labels that are numbers.
  absl::StatusOr<Tensor> EncodeLabels(const DataColumn& column, bool standardize) {
    const int64_t width = column.width();
    const int64_t rows = std::ssize(order_);
    const std::vector<Scaling> scalings = standardize
                                              ? Standardize(column, train_, /*pooled=*/false, 1)
                                              : std::vector<Scaling>(width);
    MUSTER_ASSIGN_OR_RETURN(
        Tensor labels,
        Tensor::Allocate(DType::kFloat32, width == 1 ? Shape{rows} : Shape{rows, width}));
    const Numbers values(column.values);
    float* out = labels.mutable_data<float>();
    for (const int64_t row : order_) {
      for (int64_t k = 0; k < width; ++k) *out++ = scalings[k].Apply(values[row * width + k]);
    }
    for (const Scaling& scaling : scalings) {
      label_offsets_.push_back(scaling.offset);
      label_scales_.push_back(scaling.scale);
    }
    return labels;
  }

  Value Describe(Tensor classes) const {
    std::vector<Value> parts = {std::move(classes), Tensor::Vector<std::string>(names_),
                                Tensor::Vector<double>(offsets_), Tensor::Vector<double>(scales_)};
    std::vector<std::string> names = {"classes", "features", "offset", "scale"};
    if (!label_scales_.empty()) {
      parts.insert(parts.end(),
                   {Tensor::Vector<double>(label_offsets_), Tensor::Vector<double>(label_scales_)});
      names.insert(names.end(), {"label_offset", "label_scale"});
    }
    return Value::Tuple(std::move(parts), std::move(names));
  }

 private:
  void Record(std::string name, Scaling scaling) {
    names_.push_back(std::move(name));
    offsets_.push_back(scaling.offset);
    scales_.push_back(scaling.scale);
  }

  absl::StatusOr<Tensor> CopyPixels(const DataColumn& images) {
    const int64_t width = images.width();
    const Shape shape = images.values.shape().AxesFrom(1).WithLeading(std::ssize(order_));
    MUSTER_ASSIGN_OR_RETURN(Tensor pixels, Tensor::Allocate(DType::kUInt8, shape));
    for (size_t i = 0; i < order_.size(); ++i) {
      std::memcpy(pixels.mutable_bytes() + i * width, images.values.bytes() + order_[i] * width,
                  width);
    }
    Record(images.name, {0, 255});
    return pixels;
  }

  void AddIndicators(const DataColumn& column) {
    float* const out = inputs_.mutable_data<float>() + names_.size();
    for (size_t i = 0; i < order_.size(); ++i) {
      const int32_t code = column.values.data<int32_t>()[order_[i]];
      if (code != DataColumn::kNoCategory) out[i * width_ + code] = 1;
    }
    for (const std::string& category : *column.categories)
      Record(Concat(column.name, "=", category), {});
  }

  void AddNumbers(const DataColumn& column, bool images, double narrowing) {
    const std::vector<Scaling> scalings = Standardize(column, train_, images, narrowing);
    const Numbers values(column.values);
    const int64_t width = column.width();
    float* const out = inputs_.mutable_data<float>() + names_.size();
    for (size_t i = 0; i < order_.size(); ++i) {
      for (int64_t k = 0; k < width; ++k) {
        const double value = values[order_[i] * width + k];
        const Scaling& scaling = scalings[images ? 0 : k];
        const double filled = std::isnan(value) ? scaling.offset : value;
        out[i * width_ + k] = standardize_ ? scaling.Apply(filled) : static_cast<float>(filled);
      }
    }
    for (size_t k = 0; k < scalings.size(); ++k) {
      Record(scalings.size() == 1 ? column.name : Concat(column.name, "[", k, "]"),
             standardize_ ? scalings[k] : Scaling());
    }
  }

  const Rows& order_;
  Rows train_;
  bool standardize_;
  int64_t width_ = 0;
  Tensor inputs_;
  std::vector<std::string> names_;
  std::vector<double> offsets_;
  std::vector<double> scales_;
  std::vector<double> label_offsets_;
  std::vector<double> label_scales_;
};

}  // namespace

Tensor ClassLabels(const std::vector<std::string>& names) {
  std::vector<int64_t> numbers(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    if (!absl::SimpleAtoi(names[i], &numbers[i]) || Concat(numbers[i]) != names[i]) {
      return Tensor::Vector<std::string>(names);
    }
  }
  return Tensor::Vector<int64_t>(numbers);
}

absl::StatusOr<EncodedTable> EncodeTable(DataTable& table, const Rows& rows, Rows training_rows,
                                         const TableOptions& options) {
  const bool standardize = options.standardize.value_or(true);
  Encoder encoder(rows, std::move(training_rows), standardize);
  MUSTER_ASSIGN_OR_RETURN(Tensor inputs, encoder.Encode(std::move(table.features)));
  if (!table.label.categories) {
    const bool scales_labels = standardize && options.labels == TableOptions::Labels::kNumbers;
    MUSTER_ASSIGN_OR_RETURN(Tensor labels, encoder.EncodeLabels(table.label, scales_labels));
    return EncodedTable{.examples = {std::move(inputs), std::move(labels)},
                        .encoding = encoder.Describe(ClassLabels({}))};
  }
  return EncodedTable{
      .examples = {std::move(inputs), Tensor::Vector<int32_t>(table.label.CodesAt(rows))},
      .classes = static_cast<int32_t>(table.label.categories->size()),
      .encoding = encoder.Describe(ClassLabels(*table.label.categories))};
}

}  // namespace muster::internal
