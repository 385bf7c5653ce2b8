#include "muster/sites/agreement/columns.h"

#include <algorithm>
#include <map>
#include <set>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/base/support/nearest_name.h"
#include "muster/sites/data/site_table.h"

namespace muster::internal {
namespace {

// These bound what a site's description can make the driver allocate.
constexpr int64_t kMostNumbersInRow = int64_t{1} << 26;
constexpr int64_t kMostRows = int64_t{1} << 40;

bool IsColumn(const Type& type) {
  if (type.is_tuple()) return type.elements().empty();
  if (!type.is_tensor() || type.shape().sizes().empty() || type.shape().sizes()[0] >= 0)
    return false;
  const Shape row = type.shape().sizes().AxesFrom(1);
  if (type.dtype() == DType::kString) return row.empty();
  const int64_t width = row.ElementCount().value_or(0);
  return IsPlain(type.dtype()) && !IsComplex(type.dtype()) && width >= 1 &&
         width <= kMostNumbersInRow;
}

bool IsTable(const SiteDescription& data) {
  const Type& columns = data.columns;
  if (!columns.is_tuple() || data.rows < 0 || data.rows > kMostRows) return false;
  for (size_t i = 0; i < columns.elements().size(); ++i) {
    if (columns.names()[i].empty() || !IsColumn(columns.elements()[i])) return false;
  }
  return true;
}

std::set<std::string> NormalNames(std::span<const std::string> names) {
  std::set<std::string> normal;
  for (const std::string& name : names) normal.insert(NormalColumnName(name));
  return normal;
}

// One site's version of a column.
struct Offer {
  const std::string* site;
  std::string name;
  Type type;

  SharedColumn AsColumn() const { return {name, type.dtype(), type.shape().sizes().AxesFrom(1)}; }
};

// The first of the values that occur most often.
template <typename T>
const T& Commonest(const std::vector<T>& values) {
  return *std::ranges::max_element(
      values, {}, [&](const T& value) { return std::ranges::count(values, value); });
}

absl::Status CheckAllHave(std::span<const Offer> offers, std::span<const NamedSite> sites) {
  if (offers.size() == sites.size()) return absl::OkStatus();
  std::vector<std::string> lacking;
  std::vector<std::string> having;
  for (const NamedSite& site : sites) {
    const bool has = std::ranges::count(offers, &site.name, &Offer::site) > 0;
    (has ? having : lacking).push_back(Quote(site.name));
  }
  return InvalidArgument("the column ", Quote(offers[0].name), " is missing at ",
                         Join(lacking, ", "), ", and present at ", Join(having, ", "),
                         "; add it there, or name it in --ignore-columns");
}

std::string KindOf(const SharedColumn& column) {
  if (column.is_text()) return "texts";
  if (column.is_folder_of_images()) return "images";
  return column.width() == 1 ? "numbers" : Concat("numbers in rows of ", column.row);
}

absl::StatusOr<SharedColumn> Reconcile(std::span<const Offer> offers, bool as_categories) {
  std::vector<std::string> kinds;
  std::vector<Shape> rows;
  for (const Offer& offer : offers) {
    SharedColumn column = offer.AsColumn();
    if (as_categories && column.width() == 1) column = {column.name, DType::kString};
    kinds.push_back(KindOf(column));
    rows.push_back(column.row);
  }
  const std::string& kind = Commonest(kinds);
  const Offer& usual = offers[std::ranges::find(kinds, kind) - kinds.begin()];
  SharedColumn shared{usual.name, kind == "texts" ? DType::kString : usual.type.dtype(),
                      Commonest(rows)};
  for (size_t i = 0; i < offers.size(); ++i) {
    if (kinds[i] != kind) {
      const bool are_single = rows[i].ElementCount() == 1 && shared.width() == 1;
      return InvalidArgument("the column ", Quote(usual.name), " holds ", kinds[i], " at ",
                             Quote(*offers[i].site), ", but ", kind, " at ", Quote(*usual.site),
                             "; mend it there, or name it in ",
                             are_single ? "--category-columns or " : "", "--ignore-columns");
    }
    if (shared.is_folder_of_images()) shared.row[2] = std::max(shared.row[2], rows[i][2]);
    if (!shared.is_text() && offers[i].type.dtype() != shared.dtype) shared.dtype = DType::kFloat64;
  }
  return shared;
}

}  // namespace

absl::StatusOr<std::vector<NamedSite>> WaitForTables(Coordinator& coordinator,
                                                     const CancelToken& cancel) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<SiteInfo> all, coordinator.WaitForSites(cancel));
  std::vector<NamedSite> sites;
  for (const SiteInfo& site : all) {
    if (!site.data) {
      LogWarning("going on without ", Quote(site.name), ", which has not joined");
    } else if (IsTable(*site.data)) {
      sites.push_back({site.name, *site.data});
    } else {
      return InvalidArgument("the data at ", Quote(site.name), " is not a table of named columns");
    }
  }
  return sites;
}

bool SharedColumn::is_folder_of_images() const {
  return name == kPixelsColumn && dtype == DType::kUInt8 && row.rank() == 3;
}

std::string SharedColumn::NameAt(int64_t position) const {
  return width() == 1 || row.rank() > 1 ? name : Concat(name, "[", position, "]");
}

const SharedColumn* SharedColumns::Find(const std::string& name) const {
  const auto found =
      std::ranges::find(columns, NormalColumnName(name),
                        [](const SharedColumn& column) { return NormalColumnName(column.name); });
  return found == columns.end() ? nullptr : &*found;
}

absl::StatusOr<const SharedColumn*> SharedColumns::FindFor(const std::string& name,
                                                           std::string_view flag) const {
  if (const SharedColumn* const column = Find(name)) return column;
  if (NormalNames(withheld).contains(NormalColumnName(name))) {
    return InvalidArgument("the column ", Quote(name), " for ", flag,
                           " is not offered by every site; the site's log says why");
  }
  std::vector<std::string> names;
  for (const SharedColumn& column : columns) names.push_back(column.name);
  const std::string nearest = NearestName(name, names);
  return InvalidArgument("the sites have no column ", Quote(name), " for ", flag,
                         nearest.empty() ? "" : "; the nearest is " + Quote(nearest));
}

absl::StatusOr<SharedColumns> MatchColumns(std::span<const NamedSite> sites,
                                           const TableOptions& options) {
  std::map<std::string, std::vector<Offer>> offers;
  for (const NamedSite& site : sites) {
    const Type& columns = site.data.columns;
    for (size_t i = 0; i < columns.elements().size(); ++i) {
      const std::string name(columns.names()[i]);
      std::vector<Offer>& all = offers[NormalColumnName(name)];
      if (all.empty() || all.back().site != &site.name) {
        all.push_back({&site.name, name, columns.elements()[i]});
      }
    }
  }
  for (const std::string& name : NormalNames(options.ignore_columns)) {
    // A site's owner may have left it out already.
    if (offers.erase(name) == 0) LogWarning("no site has the column ", Quote(name), " to ignore");
  }
  offers.erase(NormalColumnName(options.client_column));

  SharedColumns shared;
  const std::set<std::string> categories = NormalNames(options.category_columns);
  std::map<std::string, SharedColumn> matched;
  for (const auto& [key, all] : offers) {
    const auto refusal =
        std::ranges::find_if(all, [](const Offer& it) { return it.type.is_tuple(); });
    if (refusal != all.end()) {
      LogWarning("the column ", Quote(refusal->name), " is left out: ", Quote(*refusal->site),
                 " does not offer it, as it seems to hold identifiers, dates or free text");
      shared.withheld.push_back(refusal->name);
      continue;
    }
    MUSTER_RETURN_IF_ERROR(CheckAllHave(all, sites));
    MUSTER_ASSIGN_OR_RETURN(matched[key], Reconcile(all, categories.contains(key)));
  }
  if (matched.empty()) return InvalidArgument("the sites have no column in common");

  std::vector<std::vector<std::string>> orders;
  for (const NamedSite& site : sites) {
    std::vector<std::string>& order = orders.emplace_back();
    for (size_t i = 0; i < site.data.columns.elements().size(); ++i) {
      std::string key = NormalColumnName(std::string(site.data.columns.names()[i]));
      if (matched.contains(key)) order.push_back(std::move(key));
    }
  }
  const std::vector<std::string>& order = Commonest(orders);
  for (const std::string& key : order) shared.columns.push_back(matched[key]);
  shared.most_share_order = 2 * std::ranges::count(orders, order) > std::ssize(orders);
  shared.all_share_last =
      std::ranges::all_of(orders, [&](const auto& own) { return own.back() == order.back(); });
  for (const std::string& name : options.category_columns) {
    MUSTER_RETURN_IF_ERROR(shared.FindFor(name, "--category-columns").status());
  }
  return shared;
}

}  // namespace muster::internal
