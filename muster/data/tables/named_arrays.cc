#include "muster/data/support/named_arrays.h"

#include <algorithm>

#include "muster/base/status.h"
#include "muster/data/tables/arrays.h"
#include "muster/data/tables/cells.h"

namespace muster::internal {
namespace {

using Role = Roles::Role;
using Chosen = std::vector<const Arrays*>;

std::string Describe(const Chosen& arrays) {
  std::vector<std::string> names;
  for (const Arrays* pair : arrays) names.push_back(pair->train->name);
  return names.empty() ? "none" : ListNames(names);
}

absl::StatusOr<Chosen> ChooseByName(const Chosen& offered, std::span<const std::string> wanted) {
  Chosen chosen;
  for (const std::string& name : wanted) {
    auto found = std::ranges::find(offered, name, &Arrays::name);
    if (found == offered.end()) {
      found = std::ranges::find(offered, Fold(name),
                                [](const Arrays* pair) { return Fold(pair->name); });
    }
    if (found == offered.end()) {
      return NotFound("the model's batch has ", Quote(name), ", and the arrays are ",
                      Describe(offered));
    }
    chosen.push_back(*found);
  }
  return chosen;
}

int64_t RowsOf(const Arrays* pair) {
  const absl::StatusOr<Tensor>& array = pair->train->array;
  return array.ok() && array->rank() > 0 ? array->dim(0) : 0;
}

absl::StatusOr<Chosen> ChooseByPosition(const Chosen& offered, size_t count) {
  Chosen chosen = offered;
  // A file may also hold the names of the classes, or the ids of the rows.
  if (chosen.size() > count) {
    const int64_t rows = RowsOf(std::ranges::max(
        chosen, {}, [](const Arrays* pair) { return RowsOf(pair) * pair->width(); }));
    std::erase_if(chosen, [&](const Arrays* pair) { return RowsOf(pair) != rows; });
  }
  if (chosen.size() > count) {
    std::erase_if(chosen, [](const Arrays* pair) { return NamesRowsOrClients(pair->name); });
  }
  if (chosen.size() == count) return chosen;
  return NotFound("the model's batch has ", count, count == 1 ? " tensor" : " tensors",
                  ", and the arrays are ", Describe(offered),
                  chosen.size() > count ? "; see --ignore-columns" : "");
}

absl::StatusOr<DataColumn> MakeColumn(const Arrays& pair, Role role, const TableOptions& options,
                                      std::vector<std::string>& notes) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor train, Checked(*pair.train, {}));
  Tensor test;
  if (pair.test != nullptr && role != Role::kClient) {
    MUSTER_ASSIGN_OR_RETURN(test, Checked(*pair.test, {}));
    MUSTER_RETURN_IF_ERROR(CheckAlike(pair, train, test));
  }
  if (role != Role::kClient && train.dtype() != DType::kString) {
    MUSTER_ASSIGN_OR_RETURN(Tensor values, test.valid() ? Stack(train, test) : train);
    return DataColumn{pair.name, std::move(values)};
  }
  CategoryBuilder names;
  MUSTER_RETURN_IF_ERROR(AddNames(train, pair.train->name, names));
  if (test.valid()) MUSTER_RETURN_IF_ERROR(AddNames(test, pair.test->name, names));
  DataColumn column = names.Finish(pair.name, role, /*declared=*/false, options, notes);
  const auto fault = [&](int64_t row, std::string_view cause) {
    return InvalidArgument("row ", row, " (from 0) of ", Quote(pair.name), ": ", cause);
  };
  if (column.ambiguity) return fault(column.ambiguity->row, column.ambiguity->cause);
  const std::span<const int32_t> codes = column.values.values<int32_t>();
  const auto missing = std::ranges::find(codes, DataColumn::kNoCategory);
  if (missing != codes.end()) return fault(missing - codes.begin(), "the value is missing");
  return column;
}

absl::Status CheckEqualRows(const Arrays& pair, const Arrays& first, bool is_client) {
  const auto differ = [](const NpzEntry& a, const NpzEntry& b) {
    if (a.array->dim(0) == b.array->dim(0)) return absl::OkStatus();
    return InvalidArgument("the array ", Quote(a.name), " has ", a.array->dim(0), " rows, but ",
                           Quote(b.name), " has ", b.array->dim(0));
  };
  MUSTER_RETURN_IF_ERROR(differ(*pair.train, *first.train));
  if (is_client || (pair.test == nullptr && first.test == nullptr)) return absl::OkStatus();
  if (pair.test != nullptr && first.test != nullptr) return differ(*pair.test, *first.test);
  return InvalidArgument("only one of ", Quote(pair.train->name), " and ", Quote(first.train->name),
                         " has a test array");
}

// The array that the user or its name marks, or else the last with one value a row.
absl::StatusOr<size_t> FindLabel(const Chosen& chosen, const Arrays* marked, bool by_user) {
  const auto found = std::ranges::find(chosen, marked);
  if (found != chosen.end()) return found - chosen.begin();
  if (by_user) {
    return InvalidArgument("the array ", Quote(marked->name),
                           " for --label-column is not in the model's batch");
  }
  for (size_t i = chosen.size(); i-- > 0;) {
    if (chosen[i]->width() == 1) return i;
  }
  return chosen.size() - 1;
}

}  // namespace

bool NamesLabels(const std::string& name) {
  return IsUsualLabelName(Fold(name)) || Fold(name) == "y";
}

absl::StatusOr<PickedArrays> PickArrays(const std::vector<NpzEntry>& entries,
                                        std::span<const std::string> wanted,
                                        const TableOptions& options) {
  const std::vector<Arrays> pairs = PairUp(entries, options.client_column);
  std::vector<std::string> names;
  for (const Arrays& pair : pairs) names.push_back(pair.name);
  MUSTER_ASSIGN_OR_RETURN(const Roles roles,
                          Roles::Assign(names, ForPairs(options, pairs), /*numbered=*/false));
  const Arrays* const marked = roles.label ? &pairs[*roles.label] : nullptr;
  Chosen offered;
  const Arrays* client = nullptr;
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (roles.of[i] == Role::kClient) client = &pairs[i];
    if (roles.of[i] == Role::kFeature || roles.of[i] == Role::kLabel) offered.push_back(&pairs[i]);
  }
  const bool by_name = std::ranges::none_of(wanted, &std::string::empty);
  MUSTER_ASSIGN_OR_RETURN(Chosen chosen, by_name ? ChooseByName(offered, wanted)
                                                 : ChooseByPosition(offered, wanted.size()));
  // numpy.savez(path, y=labels, x=inputs) means the same as the other order.
  if (!by_name && chosen.size() == 2 && chosen[0] == marked) std::swap(chosen[0], chosen[1]);

  PickedArrays picked;
  MUSTER_ASSIGN_OR_RETURN(picked.label, FindLabel(chosen, marked, !options.label_column.empty()));
  for (const Arrays* pair : chosen) {
    MUSTER_ASSIGN_OR_RETURN(picked.columns.emplace_back(),
                            MakeColumn(*pair, Role::kLabel, options, picked.notes));
    MUSTER_RETURN_IF_ERROR(CheckEqualRows(*pair, *chosen[0], /*is_client=*/false));
  }
  if (client != nullptr) {
    MUSTER_ASSIGN_OR_RETURN(picked.client,
                            MakeColumn(*client, Role::kClient, options, picked.notes));
    MUSTER_RETURN_IF_ERROR(CheckEqualRows(*client, *chosen[0], /*is_client=*/true));
  }
  if (chosen[0]->test != nullptr) picked.test_rows = chosen[0]->test->array->dim(0);
  std::erase_if(offered, [&](const Arrays* pair) { return std::ranges::count(chosen, pair) > 0; });
  if (!offered.empty()) picked.notes.push_back("these arrays are not used: " + Describe(offered));
  return picked;
}

}  // namespace muster::internal
