#include "muster/data/tables/columns.h"

#include "absl/strings/numbers.h"
#include "muster/base/status.h"
#include "muster/base/support/nearest_name.h"
#include "muster/data/tables/cells.h"

namespace muster::internal {
namespace {

std::vector<size_t> FindAll(std::span<const std::string> names,
                            absl::FunctionRef<bool(const std::string&)> matches) {
  std::vector<size_t> found;
  for (size_t i = 0; i < names.size(); ++i) {
    if (matches(names[i])) found.push_back(i);
  }
  return found;
}

absl::StatusOr<size_t> FindColumn(std::span<const std::string> names, const std::string& wanted,
                                  std::string_view flag, bool numbered) {
  std::vector<size_t> found = FindAll(names, [&](const auto& name) { return name == wanted; });
  if (found.empty()) {
    found = FindAll(names, [&](const auto& name) { return Fold(name) == Fold(wanted); });
  }
  if (found.size() == 1) return found[0];
  if (found.size() > 1) {
    return InvalidArgument("columns ", found[0] + 1, " and ", found[1] + 1, " are both called ",
                           Quote(wanted), "; give ", flag, " a number");
  }
  size_t number = 0;
  if (numbered && absl::SimpleAtoi(wanted, &number) && number >= 1 && number <= names.size()) {
    return number - 1;
  }
  const std::string nearest = NearestName(wanted, names);
  return InvalidArgument("there is no column ", Quote(wanted), " for ", flag, "; the columns are ",
                         ListNames(names),
                         nearest.empty() ? "" : "; the nearest is " + Quote(nearest));
}

}  // namespace

std::string ListNames(std::span<const std::string> names) {
  constexpr size_t kShown = 12;
  std::vector<std::string> quoted;
  for (const std::string& name : names.first(std::min(names.size(), kShown)))
    quoted.push_back(Quote(name));
  return Join(quoted, ", ") + (names.size() > kShown ? Concat(" ... ", Quote(names.back())) : "");
}

bool IsUsualLabelName(std::string_view name) {
  return name == "label" || name == "labels" || name == "target" || name == "targets" ||
         name == "class";
}

absl::StatusOr<Roles> Roles::AssignGiven(std::span<const std::string> names,
                                         const TableOptions& options, bool numbered) {
  Roles roles{std::vector(names.size(), Role::kFeature), std::vector(names.size(), false),
              std::vector(names.size(), false)};
  const auto give = [&](const std::string& name, std::string_view flag, Role role) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(const size_t column, FindColumn(names, name, flag, numbered));
    if (roles.of[column] != Role::kFeature && roles.of[column] != role) {
      return InvalidArgument("the column ", Quote(name), " for ", flag, " already has another use");
    }
    roles.of[column] = role;
    if (role == Role::kLabel) roles.label = column;
    return absl::OkStatus();
  };
  if (!options.label_column.empty()) {
    MUSTER_RETURN_IF_ERROR(give(options.label_column, "--label-column", Role::kLabel));
  }
  if (!options.client_column.empty()) {
    MUSTER_RETURN_IF_ERROR(give(options.client_column, "--client-column", Role::kClient));
  }
  for (const std::string& name : options.ignore_columns) {
    MUSTER_RETURN_IF_ERROR(give(name, "--ignore-columns", Role::kIgnored));
  }
  for (const std::string& name : options.category_columns) {
    MUSTER_ASSIGN_OR_RETURN(const size_t column,
                            FindColumn(names, name, "--category-columns", numbered));
    roles.as_categories[column] = true;
  }
  for (const std::string& name : options.number_columns) {
    MUSTER_ASSIGN_OR_RETURN(const size_t column,
                            FindColumn(names, name, "--number-columns", numbered));
    if (roles.of[column] != Role::kFeature || roles.as_categories[column]) {
      return InvalidArgument("the column ", Quote(name),
                             " for --number-columns already has another use");
    }
    roles.as_numbers[column] = true;
  }
  return roles;
}

absl::StatusOr<Roles> Roles::Assign(std::span<const std::string> names, const TableOptions& options,
                                    bool numbered) {
  MUSTER_ASSIGN_OR_RETURN(Roles roles, AssignGiven(names, options, numbered));
  if (roles.label) return roles;

  const auto is_free = [&](const std::string& name) {
    const size_t column = &name - names.data();
    return roles.of[column] == Role::kFeature && !roles.as_numbers[column];
  };
  std::vector<size_t> usual = FindAll(
      names, [&](const auto& name) { return is_free(name) && IsUsualLabelName(Fold(name)); });
  if (usual.empty()) {
    usual = FindAll(names, [&](const auto& name) { return is_free(name) && Fold(name) == "y"; });
  }
  if (usual.size() > 1) {
    return InvalidArgument("both ", Quote(names[usual[0]]), " and ", Quote(names[usual[1]]),
                           " could be the labels; choose with --label-column");
  }
  if (usual.size() == 1) {
    roles.label = usual[0];
    roles.of[usual[0]] = Role::kLabel;
  }
  return roles;
}

absl::Status Roles::TakeLastAsLabel(absl::FunctionRef<bool(size_t)> fits) {
  for (size_t column = of.size(); column-- > 0;) {
    if (of[column] != Role::kFeature || as_numbers[column] || !fits(column)) continue;
    label = column;
    of[column] = Role::kLabel;
    return absl::OkStatus();
  }
  return InvalidArgument("no column could be the labels; name one with --label-column");
}

}  // namespace muster::internal
