#include "muster/sites/agreement/encoding.h"

#include <algorithm>
#include <cmath>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/data/support/unlabelled_table.h"

namespace muster::internal {
namespace {

using Form = ColumnRequest::Form;
using Labels = TableOptions::Labels;

constexpr double kWhite = 255;
// A flat row of so many bytes may be a small image.
constexpr int64_t kFewestPixels = 64;
// Bytes whose root mean square stays below this are codes or counts, and not pixels.
constexpr double kDarkestImages = 10;
// More numbers than this are classes only if they count from 0 or 1.
constexpr size_t kFewClasses = 10;

// Labels that are numbers may well be measurements, which nobody meant for classes.
absl::Status CheckAreClasses(const SharedColumn& label, const std::vector<std::string>& names) {
  const Tensor numbers = ClassLabels(names);
  const bool could_be =
      label.is_text() || (numbers.dtype() == DType::kInt64 &&
                          (names.size() <= kFewClasses || names[0] == "0" || names[0] == "1"));
  if (names.size() >= 2 && could_be) return absl::OkStatus();
  return InvalidArgument(
      names.size() < 2 ? "fewer than two values are common enough for a site to name them in the "
                         "column "
                       : "the values look like measurements in the column ",
      Quote(label.name),
      "; list the classes in --classes, give --regression to predict a number, or choose other "
      "labels with --label-column");
}

class Encoder {
 public:
  Encoder(std::span<const TensorPlan> plans, const BatchOptions& options)
      : plans_(plans),
        options_(options),
        for_classifier_(options.form == BatchOptions::Form::kClassifier),
        standardizes_(options.table.standardize.value_or(for_classifier_)) {}

  absl::StatusOr<AgreedEncoding> Agree(SitePoll& poll, const Value& earlier) && {
    std::vector<const SharedColumn*> named;
    std::vector<const SharedColumn*> measured;
    double numbers = 0;
    for (const TensorPlan& plan : plans_) {
      for (const SharedColumn* column : plan.columns) {
        if (HasCategories(plan, *column)) {
          if (!plan.is_label || options_.classes.empty()) named.push_back(column);
          continue;
        }
        if (!plan.is_label) numbers += static_cast<double>(column->width());
        if (NeedsMoments(plan, *column)) measured.push_back(column);
      }
    }
    narrowing_ = std::sqrt(std::max(1.0, numbers / kTotalVariance));
    MUSTER_ASSIGN_OR_RETURN(summary_, Summarize(poll, named, measured, earlier));
    for (const TensorPlan& plan : plans_) MUSTER_RETURN_IF_ERROR(AddTensor(plan));

    std::vector<Value> parts = {ClassLabels(classes_), Tensor::Vector<std::string>(features_.names),
                                Tensor::Vector<double>(features_.offsets),
                                Tensor::Vector<double>(features_.scales)};
    std::vector<std::string> names = {"classes", "features", "offset", "scale"};
    if (!labels_.names.empty()) {
      parts.insert(parts.end(), {Tensor::Vector<double>(labels_.offsets),
                                 Tensor::Vector<double>(labels_.scales)});
      names.insert(names.end(), {"label_offset", "label_scale"});
    }
    agreed_.classes = static_cast<int32_t>(classes_.size());
    agreed_.encoding = Value::Tuple(std::move(parts), std::move(names));
    agreed_.record = summary_.record;
    return std::move(agreed_);
  }

 private:
  // For the saved model.
  struct Scalings {
    void Add(std::string name, double offset, double scale) {
      names.push_back(std::move(name));
      offsets.push_back(offset);
      scales.push_back(scale);
    }

    std::vector<std::string> names;
    std::vector<double> offsets;
    std::vector<double> scales;
  };

  bool is_regression() const { return options_.table.labels == Labels::kNumbers; }

  bool HasCategories(const TensorPlan& plan, const SharedColumn& column) const {
    if (column.is_text()) return true;
    return plan.is_label && !is_regression() && (for_classifier_ || !options_.classes.empty());
  }

  bool Standardizes(const TensorPlan& plan) const {
    return standardizes_ && IsFloating(plan.wanted.dtype) && (!plan.is_label || is_regression());
  }

  bool Fills(const TensorPlan& plan) const {
    return !plan.is_label && options_.table.missing == TableOptions::Missing::kFill;
  }

  bool MayBePixels(const TensorPlan& plan, const SharedColumn& column) const {
    if (column.dtype != DType::kUInt8 || plan.is_label || plan.columns.size() > 1) return false;
    return column.row.rank() > 1 || (!for_classifier_ && column.width() >= kFewestPixels);
  }

  bool NeedsMoments(const TensorPlan& plan, const SharedColumn& column) const {
    if (column.name == kPixelsColumn && MayBePixels(plan, column)) return false;
    return Standardizes(plan) || Fills(plan) ||
           (MayBePixels(plan, column) && IsFloating(plan.wanted.dtype));
  }

  bool HoldsPixels(const TensorPlan& plan, const SharedColumn& column) {
    if (!MayBePixels(plan, column)) return false;
    const auto is_bright = [](const Moments& moments) {
      return moments.count > 0 && std::hypot(moments.Mean(), moments.Deviation()) > kDarkestImages;
    };
    return column.name == kPixelsColumn ||
           std::ranges::any_of(summary_.moments[column.name], is_bright);
  }

  absl::Status AddTensor(const TensorPlan& plan) {
    DType dtype = plan.wanted.dtype;
    Shape given;
    int64_t width = 0;
    for (const SharedColumn* column : plan.columns) {
      ColumnRequest request{
          .name = column->name, .tensor = std::ssize(agreed_.tensors), .is_label = plan.is_label};
      if (column->row.rank() > 1 && plan.columns.size() > 1) {
        return InvalidArgument("the images in ", Quote(column->name),
                               " cannot have other features beside them; see --ignore-columns");
      }
      if (HasCategories(plan, *column)) {
        MUSTER_ASSIGN_OR_RETURN(given, plan.is_label ? AddClasses(plan, *column, request)
                                                     : AddCategories(plan, *column, request));
      } else {
        given = AddNumbers(plan, *column, request);
        // A classifier divides the bytes itself, so they take a quarter of the memory.
        if (for_classifier_ && HoldsPixels(plan, *column)) {
          dtype = DType::kUInt8;
          request.scales.clear();
        }
      }
      if (given.ElementCount() == 0) continue;
      width += *given.ElementCount();
      agreed_.columns.push_back(std::move(request));
    }
    if (width == 0) return InvalidArgument("the sites' columns give no features");
    if (plan.columns.size() > 1 || (for_classifier_ && !plan.is_label && given.rank() < 2)) {
      given = {width};
    }
    const std::optional<Shape> row = for_classifier_ ? given : FitRowShape(given, plan.wanted.row);
    if (!row) return Misfit(plan, given);
    agreed_.tensors.push_back(Type::Tensor(dtype, row->WithLeading(-1)));
    return absl::OkStatus();
  }

  static absl::Status Misfit(const TensorPlan& plan, const Shape& given) {
    constexpr size_t kMostNamed = 12;
    std::vector<std::string> names;
    for (const SharedColumn* column : plan.columns) {
      if (names.size() < kMostNamed) names.push_back(Quote(column->name));
    }
    return InvalidArgument("the sites make rows of ", given, " from ", Join(names, ", "),
                           plan.columns.size() > kMostNamed ? " and more" : "",
                           ", and the model takes ",
                           plan.wanted.name.empty() ? "" : Quote(plan.wanted.name) + " as ",
                           Type::Tensor(plan.wanted.dtype, plan.wanted.row.WithLeading(-1)));
  }

  static bool WantsOneHot(const TensorPlan& plan) {
    return plan.columns.size() == 1 && plan.wanted.row.rank() == 1 && plan.wanted.row[0] >= 2;
  }

  // Each of these gives the shape of what the column adds to a row.
  absl::StatusOr<Shape> AddClasses(const TensorPlan& plan, const SharedColumn& column,
                                   ColumnRequest& request) {
    if (is_regression()) {
      return InvalidArgument("--regression needs labels that are numbers, and the column ",
                             Quote(column.name), " holds names; see --label-column");
    }
    if (!classes_.empty()) return InvalidArgument("only one column can hold classes");
    classes_ = options_.classes;
    if (classes_.empty()) {
      const Categories& found = summary_.categories[column.name];
      MUSTER_RETURN_IF_ERROR(CheckAreClasses(column, found.names));
      classes_ = found.names;
      if (found.has_rare) {
        LogWarning("a site withholds rare values of ", Quote(column.name),
                   "; rows are left out if no site names their class, unless --classes lists it");
      }
    }
    request.categories = classes_;
    if (WantsOneHot(plan)) {
      request.form = Form::kIndicators;
      return Shape{std::ssize(classes_)};
    }
    if (classes_.size() > 2 && !IsInteger(plan.wanted.dtype)) {
      return InvalidArgument("the labels are the names of ", classes_.size(),
                             " classes, and the model takes them as ", plan.wanted.dtype);
    }
    request.form = Form::kIndex;
    return Shape();
  }

  absl::StatusOr<Shape> AddCategories(const TensorPlan& plan, const SharedColumn& column,
                                      ColumnRequest& request) {
    const Categories& found = summary_.categories[column.name];
    if (found.names.size() + (found.has_rare ? 1 : 0) < 2 || found.names.empty()) {
      if (plan.columns.size() > 1) {
        LogWarning("the column ", Quote(column.name), " is left out: ",
                   found.names.empty() ? "no site names any of its values, as they are too rare"
                                       : "all its values are the same");
      }
      return Shape{0};
    }
    request.form = Form::kIndicators;
    request.categories = found.names;
    for (const std::string& name : found.names) features_.Add(Concat(column.name, "=", name), 0, 1);
    return Shape{std::ssize(found.names)};
  }

  Shape AddNumbers(const TensorPlan& plan, const SharedColumn& column, ColumnRequest& request) {
    if (plan.is_label && column.width() == 1 && WantsOneHot(plan)) {
      for (int64_t i = 0; i < plan.wanted.row[0]; ++i) classes_.push_back(Concat(i));
      request.form = Form::kIndicators;
      request.categories = classes_;
      return plan.wanted.row;
    }
    if (HoldsPixels(plan, column)) {
      if (IsFloating(plan.wanted.dtype)) request.scales = {kWhite};
      features_.Add(column.name, 0, IsFloating(plan.wanted.dtype) ? kWhite : 1);
    } else {
      AddScaling(plan, column, request);
    }
    Shape row = column.row;
    if (column.is_folder_of_images()) {
      const ImageOptions images = ImagesFor(plan.wanted.row, options_.images);
      if (images.size) row = {images.size->height, images.size->width, row[2]};
      row[2] = images.channels.value_or(row[2]);
      request.image_shape.assign(row.begin(), row.end());
    }
    request.channels_first =
        !for_classifier_ && MustMoveChannels(row, plan.wanted.row, column.is_folder_of_images());
    return request.channels_first ? Shape{row[2], row[0], row[1]} : row;
  }

  void AddScaling(const TensorPlan& plan, const SharedColumn& column, ColumnRequest& request) {
    const std::vector<Moments>& all = summary_.moments[column.name];
    for (int64_t i = 0; i < CountMoments(column.row); ++i) {
      const bool is_known = !all.empty() && all[i].count > 0;
      const double mean = is_known ? all[i].Mean() : 0;
      const double deviation = is_known ? all[i].Deviation() : 0;
      const double scale = deviation > 0 ? deviation * (plan.is_label ? 1 : narrowing_) : 1;
      if (Fills(plan))
        request.fills.push_back(IsFloating(plan.wanted.dtype) ? mean : std::round(mean));
      if (Standardizes(plan)) {
        request.offsets.push_back(mean);
        request.scales.push_back(scale);
      }
      (plan.is_label ? labels_ : features_)
          .Add(column.NameAt(i), Standardizes(plan) ? mean : 0, Standardizes(plan) ? scale : 1);
    }
    if (std::ranges::count(all, 0, &Moments::count) > 0) {
      LogWarning("every site withholds a mean of ", Quote(column.name),
                 ", as it would describe a few rows; those numbers stay as they are");
    }
  }

  const std::span<const TensorPlan> plans_;
  const BatchOptions& options_;
  const bool for_classifier_;
  const bool standardizes_;
  double narrowing_ = 1;  // Keeps the variances of all the features within kTotalVariance.
  FederationSummary summary_;

  AgreedEncoding agreed_;
  std::vector<std::string> classes_;
  Scalings features_;
  Scalings labels_;
};

}  // namespace

absl::StatusOr<AgreedEncoding> AgreeOnEncoding(SitePoll& poll, std::span<const TensorPlan> plans,
                                               const BatchOptions& options, const Value& earlier) {
  return Encoder(plans, options).Agree(poll, earlier);
}

}  // namespace muster::internal
