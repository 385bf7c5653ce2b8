#include "muster/sites/site_statistics.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "muster/base/status.h"
#include "muster/sites/agreement/summary.h"

namespace muster {
namespace {

using internal::Moments;
using internal::SharedColumn;

constexpr int64_t kMostBins = 1000;
constexpr double kDeviationsInBins = 3;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// No site tells its least or greatest value, as each is one row's. So the bins lie around the mean,
// with a width of 1, 2 or 5 times a power of ten.
std::vector<double> EdgesFor(const ColumnSummary& column, int64_t bins) {
  if (!(column.deviation > 0)) return {};
  const double reach = kDeviationsInBins * *column.deviation;
  const double exact = 2 * reach / static_cast<double>(bins);
  const double exponent = std::floor(std::log10(exact));
  const double power = std::pow(10, std::abs(exponent));
  // Dividing by 10 gives the nearest number to 0.3, and multiplying by 0.1 does not.
  const auto scaled = [&](double digits) { return exponent < 0 ? digits / power : digits * power; };
  const double step = std::ranges::min({1.0, 2.0, 5.0, 10.0}, {}, [&](double digits) {
    return std::abs(std::log(scaled(digits) / exact));
  });
  const double first = std::floor((*column.mean - reach) / scaled(step));
  const double last = std::ceil((*column.mean + reach) / scaled(step));
  std::vector<double> edges;
  for (int64_t i = 0; i <= 2 * kMostBins && first + static_cast<double>(i) <= last; ++i) {
    edges.push_back(scaled((first + static_cast<double>(i)) * step));
  }
  edges.erase(std::ranges::unique(edges).begin(), edges.end());
  return edges;
}

ColumnSummary FromMoments(std::string name, const Moments& moments) {
  ColumnSummary column{.name = std::move(name),
                       .count = moments.filled,
                       .in_mean = std::min(moments.count, moments.filled)};
  if (moments.count > 0) column.mean = moments.Mean();
  if (moments.count > 1) {
    const auto count = static_cast<double>(moments.count);
    column.deviation = moments.Deviation() * std::sqrt(count / (count - 1));
  }
  return column;
}

// If the options list columns, it adds all others to those that the table ignores.
absl::Status SelectColumns(std::span<const internal::NamedSite> sites,
                           const StatisticsOptions& options, TableOptions& table) {
  if (options.columns.empty()) return absl::OkStatus();
  std::vector<std::string> unseen;
  for (const std::string& name : options.columns)
    unseen.push_back(internal::NormalColumnName(name));
  const std::vector<std::string> wanted = unseen;
  for (const internal::NamedSite& site : sites) {
    for (size_t i = 0; i < site.data.columns.elements().size(); ++i) {
      const std::string name =
          internal::NormalColumnName(std::string(site.data.columns.names()[i]));
      std::erase(unseen, name);
      if (std::ranges::count(wanted, name) == 0) table.ignore_columns.push_back(name);
    }
  }
  if (unseen.empty()) return absl::OkStatus();
  return InvalidArgument("the sites have no column ", Quote(unseen[0]), " for --columns");
}

void FillCounts(std::span<const int64_t> counts, std::vector<ColumnSummary>& columns) {
  for (ColumnSummary& column : columns) {
    if (!column.is_text && column.histogram.empty()) continue;
    column.withheld = column.count;
    const auto take = [&] {
      column.withheld -= counts.front();
      return std::exchange(counts, counts.subspan(1)).front();
    };
    for (ColumnSummary::Category& category : column.categories) category.count = take();
    for (ColumnSummary::Bin& bin : column.histogram) bin.count = take();
    std::vector<ColumnSummary::Bin>& bins = column.histogram;
    while (!bins.empty() && bins.back().count == 0) bins.pop_back();
    bins.erase(bins.begin(), std::ranges::find_if(bins, &ColumnSummary::Bin::count));
  }
}

}  // namespace

absl::StatusOr<SiteStatistics> ComputeStatistics(Coordinator& coordinator,
                                                 const StatisticsOptions& options) {
  if (options.bins < 0 || options.bins > kMostBins) {
    return InvalidArgument("a histogram has from 0 to ", kMostBins, " bins, not ", options.bins);
  }
  MUSTER_ASSIGN_OR_RETURN(auto sites, internal::WaitForTables(coordinator, options.cancel));
  TableOptions table{.ignore_columns = options.ignore_columns,
                     .category_columns = options.category_columns};
  MUSTER_RETURN_IF_ERROR(SelectColumns(sites, options, table));
  MUSTER_ASSIGN_OR_RETURN(const internal::SharedColumns shared, MatchColumns(sites, table));
  std::vector<const SharedColumn*> named;
  std::vector<const SharedColumn*> measured;
  for (const SharedColumn& column : shared.columns) {
    (column.is_text() ? named : measured).push_back(&column);
  }
  internal::SitePoll poll(coordinator, sites, options.cancel);
  MUSTER_ASSIGN_OR_RETURN(internal::FederationSummary summary, Summarize(poll, named, measured));

  SiteStatistics statistics;
  int64_t rows = 0;
  for (const internal::NamedSite& site : sites) {
    statistics.sites.push_back({site.name, site.data.rows});
    rows += site.data.rows;
  }
  internal::DataRequest request{.kind = internal::DataRequest::Kind::kCounts};
  int64_t size = 0;
  for (const SharedColumn& shared_column : shared.columns) {
    internal::ColumnRequest wanted{.name = shared_column.name};
    if (shared_column.is_text()) {
      ColumnSummary& column = statistics.columns.emplace_back(wanted.name, true, rows);
      wanted.categories = summary.categories[wanted.name].names;
      for (const std::string& name : wanted.categories) column.categories.push_back({name});
      size += std::ssize(wanted.categories);
    }
    const std::vector<Moments>& all = summary.moments[wanted.name];
    for (int64_t i = 0; i < std::ssize(all); ++i) {
      ColumnSummary& column =
          statistics.columns.emplace_back(FromMoments(shared_column.NameAt(i), all[i]));
      // The bins of an image would count its pixels, and not rows.
      if (options.bins == 0 || shared_column.row.rank() > 1) continue;
      double low = -kInfinity;
      for (const double edge : wanted.edges.emplace_back(EdgesFor(column, options.bins))) {
        column.histogram.push_back({std::exchange(low, edge), edge});
      }
      column.histogram.push_back({low, kInfinity});
      size += std::ssize(column.histogram);
    }
    if (!wanted.categories.empty() || !wanted.edges.empty()) request.columns.push_back(wanted);
  }
  MUSTER_ASSIGN_OR_RETURN(const Tensor counts, poll.AddUp(request, size));
  if (!poll.absent().empty()) {
    return Error(absl::StatusCode::kUnavailable, "the site ", Quote(*poll.absent().begin()),
                 " did not answer every question, so the figures would cover different rows");
  }
  FillCounts(counts.values<int64_t>(), statistics.columns);
  return statistics;
}

}  // namespace muster
