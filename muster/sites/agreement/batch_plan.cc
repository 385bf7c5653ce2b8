#include "muster/sites/agreement/batch_plan.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/data/support/unlabelled_table.h"

namespace muster::internal {
namespace {

using Columns = std::vector<const SharedColumn*>;

// Null if none has such a name.
absl::StatusOr<const SharedColumn*> UsualLabel(const Columns& columns) {
  std::vector<std::string> names;
  for (const SharedColumn* column : columns) names.push_back(column->name);
  MUSTER_ASSIGN_OR_RETURN(const std::optional<size_t> found, FindUsualLabel(names));
  return found ? columns[*found] : nullptr;
}

absl::StatusOr<const SharedColumn*> DefaultLabel(const SharedColumns& shared, const Columns& free) {
  MUSTER_ASSIGN_OR_RETURN(const SharedColumn* const usual, UsualLabel(free));
  if (usual != nullptr) return usual;
  if (free.size() == 1) return free[0];
  // Beside one array of features, the other must be the labels.
  if (free.size() == 2 && (free[0]->width() == 1) != (free[1]->width() == 1)) {
    return free[0]->width() == 1 ? free[0] : free[1];
  }
  if (free.empty() || !shared.all_share_last) {
    return InvalidArgument(
        "the sites' files do not show which column holds the labels; name it "
        "with --label-column");
  }
  LogWarning("the last column, ", Quote(free.back()->name),
             ", is taken for the labels; --label-column chooses");
  return free.back();
}

// The column that has the tensor's name, if it could fill the tensor alone.
const SharedColumn* Namesake(const BatchColumn& wanted, const SharedColumns& shared) {
  const SharedColumn* const column = shared.Find(wanted.name);
  if (column == nullptr) return nullptr;
  const bool fits =
      column->is_text() || column->row.rank() > 1 || FitRowShape(column->row, wanted.row);
  return fits ? column : nullptr;
}

}  // namespace

absl::StatusOr<Columns> GivenLabels(const SharedColumns& shared, const TableOptions& options) {
  if (options.label_column.empty()) return Columns();
  if (const SharedColumn* const whole = shared.Find(options.label_column)) return Columns{whole};
  Columns labels;
  for (const absl::string_view name : absl::StrSplit(options.label_column, ',')) {
    MUSTER_ASSIGN_OR_RETURN(labels.emplace_back(),
                            shared.FindFor(std::string(name), "--label-column"));
  }
  return labels;
}

absl::StatusOr<std::vector<TensorPlan>> PlanBatch(const Type& batch, const SharedColumns& shared,
                                                  const TableOptions& options) {
  const BatchLayout layout(batch);
  std::vector<TensorPlan> plans;
  for (const BatchColumn& wanted : layout.columns) {
    plans.push_back({.wanted = wanted, .is_label = &wanted == layout.labels()});
  }
  MUSTER_ASSIGN_OR_RETURN(Columns labels, GivenLabels(shared, options));
  Columns free;
  for (const SharedColumn& column : shared.columns) {
    if (std::ranges::count(labels, &column) == 0) free.push_back(&column);
  }

  const auto of_labels = std::ranges::find_if(plans, &TensorPlan::is_label);
  if (of_labels != plans.end()) of_labels->columns = std::exchange(labels, {});
  for (TensorPlan& plan : plans) {
    const SharedColumn* const namesake = Namesake(plan.wanted, shared);
    if (!plan.columns.empty() || std::erase(free, namesake) + std::erase(labels, namesake) == 0) {
      continue;
    }
    plan.columns = {namesake};
  }
  if (of_labels != plans.end() && of_labels->columns.empty()) {
    MUSTER_ASSIGN_OR_RETURN(of_labels->columns.emplace_back(), DefaultLabel(shared, free));
    std::erase(free, of_labels->columns[0]);
  } else if (plans.size() == 1 && labels.empty()) {
    MUSTER_ASSIGN_OR_RETURN(const SharedColumn* const unused, UsualLabel(free));
    std::erase(free, unused);
  }

  std::vector<TensorPlan*> open;
  for (TensorPlan& plan : plans) {
    if (plan.columns.empty()) open.push_back(&plan);
  }
  if (!free.empty() && (open.size() == 1 || open.size() == labels.size() + 1)) {
    open[0]->columns = free;
    for (size_t i = 1; i < open.size(); ++i) open[i]->columns = {labels[i - 1]};
  } else if (open.size() == free.size() && shared.most_share_order) {
    for (size_t i = 0; i < open.size(); ++i) open[i]->columns = {free[i]};
  } else if (free.empty() && !open.empty()) {
    return InvalidArgument("the sites have too few columns for a batch of ", batch);
  } else if (!open.empty()) {
    return InvalidArgument("the sites' columns do not show how to make a batch of ", batch,
                           "; the first tensor gets the features, so list a column for each of the "
                           "others in --label-column, as in 'time,event'");
  }
  // Beside the first tensor, a single number is a target, and is neither scaled nor filled in.
  for (size_t i = 1; plans.size() > 2 && i < plans.size(); ++i) {
    plans[i].is_label = plans[i].wanted.row.ElementCount() == 1;
  }
  return plans;
}

absl::StatusOr<Type> UsualBatch(const SharedColumns& shared, const TableOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(const Columns labels, GivenLabels(shared, options));
  const auto as_stored = [](const SharedColumn& column) {
    const Shape& row = column.row;
    if (column.is_folder_of_images())
      return Type::Tensor(DType::kFloat32, {-1, row[2], row[0], row[1]});
    const bool is_whole =
        column.is_text() || (IsInteger(column.dtype) && column.dtype != DType::kUInt8);
    const bool is_byte_label = column.dtype == DType::kUInt8 && column.width() == 1;
    return Type::Tensor(is_whole || is_byte_label ? DType::kInt64 : DType::kFloat32,
                        row.WithLeading(-1));
  };
  const auto is_wide = [](const SharedColumn& column) { return column.width() > 1; };
  std::vector<Type> tensors;
  if (std::ranges::any_of(shared.columns, is_wide)) {
    for (const SharedColumn& column : shared.columns) {
      if (std::ranges::count(labels, &column) == 0) tensors.push_back(as_stored(column));
    }
    for (const SharedColumn* label : labels) tensors.push_back(as_stored(*label));
    // The features come first, whichever of two arrays was saved first.
    if (tensors.size() == 2 && tensors[0].shape().sizes().rank() == 1)
      std::swap(tensors[0], tensors[1]);
    return Type::Tuple(std::move(tensors));
  }
  const bool are_classes = labels.size() < 2 && options.labels != TableOptions::Labels::kNumbers;
  tensors.assign(std::max<size_t>(labels.size(), 1) + 1,
                 Type::Tensor(are_classes ? DType::kInt64 : DType::kFloat32, {-1}));
  tensors[0] = Type::Tensor(DType::kFloat32, {-1, -1});
  return Type::Tuple(std::move(tensors));
}

}  // namespace muster::internal
