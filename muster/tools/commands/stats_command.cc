// `muster stats`, which describes the sites' columns from aggregates.
#include <algorithm>
#include <cmath>
#include <cstdio>

#include "absl/strings/str_format.h"
#include "muster/base/status.h"
#include "muster/base/support/escape.h"
#include "muster/sites/site_statistics.h"
#include "muster/tools/commands/commands.h"
#include "muster/tools/flags/accept_flags.h"
#include "muster/tools/flags/flag_values.h"
#include "muster/tools/flags/tls_flags.h"
#include "muster/tools/internal/json_output.h"

namespace muster::internal {
namespace {

constexpr int64_t kLongestBar = 40;

std::string LabelOf(const ColumnSummary::Bin& bin) {
  if (std::isinf(bin.low)) return std::isinf(bin.high) ? "all" : Concat("below ", bin.high);
  return std::isinf(bin.high) ? Concat("from ", bin.low)
                              : Concat("[", bin.low, ", ", bin.high, ")");
}

std::string Heading(const ColumnSummary& column) {
  std::string text = EscapeForOneLine(column.name) + ":";
  if (column.is_text) return Concat(text, " ", column.categories.size(), " categories");
  text += Concat(" count ", column.count);
  if (!column.mean) return text + ", mean withheld";
  text +=
      absl::StrFormat(", mean %.6g, deviation %.6g", *column.mean, column.deviation.value_or(0));
  if (column.in_mean < column.count) text += Concat(" (of ", column.in_mean, " rows)");
  return text;
}

std::string AsText(const ColumnSummary& column) {
  std::vector<std::pair<std::string, int64_t>> lines;
  for (const auto& bin : column.histogram) lines.emplace_back(LabelOf(bin), bin.count);
  for (const auto& [name, count] : column.categories)
    lines.emplace_back(EscapeForOneLine(name), count);
  if (column.withheld > 0) {
    lines.emplace_back(column.is_text ? "(withheld or missing)" : "(withheld)", column.withheld);
  }
  int width = 0;
  double most = 1;
  for (const auto& [label, count] : lines) {
    width = std::max(width, static_cast<int>(label.size()));
    most = std::max(most, static_cast<double>(count));
  }
  std::string text = Concat("\n", Heading(column), "\n");
  for (const auto& [label, count] : lines) {
    text += absl::StrFormat("  %-*s %8d", width, label, count);
    const int64_t length = std::llround(kLongestBar * static_cast<double>(count) / most);
    for (int64_t i = 0; i < length; ++i) text += i == 0 ? " █" : "█";
    text += "\n";
  }
  return text;
}

std::string AsText(const SiteStatistics& statistics) {
  std::vector<std::string> sites;
  int64_t total = 0;
  for (const auto& [name, rows] : statistics.sites) {
    sites.push_back(Concat(EscapeForOneLine(name), " ", rows));
    total += rows;
  }
  std::string text = Concat(total, " rows: ", Join(sites, ", "), "\n");
  for (const ColumnSummary& column : statistics.columns) text += AsText(column);
  return text;
}

OutputJson AsJson(const ColumnSummary& column) {
  OutputJson json = {{"count", column.count}};
  if (column.is_text) {
    OutputJson& categories = json["categories"] = OutputJson::object();
    for (const auto& [name, count] : column.categories) categories[EscapeForOneLine(name)] = count;
  } else {
    json["mean"] = JsonNumber(column.mean.value_or(std::nan("")));
    json["deviation"] = JsonNumber(column.deviation.value_or(std::nan("")));
    json["in_mean"] = column.in_mean;
    OutputJson& histogram = json["histogram"] = OutputJson::array();
    for (const auto& [low, high, count] : column.histogram) {
      histogram.push_back({{"low", JsonNumber(low)}, {"high", JsonNumber(high)}, {"count", count}});
    }
  }
  json["withheld"] = column.withheld;
  return json;
}

std::string AsJson(const SiteStatistics& statistics) {
  OutputJson json;
  for (const auto& [name, rows] : statistics.sites) json["sites"][EscapeForOneLine(name)] = rows;
  for (const ColumnSummary& column : statistics.columns) {
    json["columns"][EscapeForOneLine(column.name)] = AsJson(column);
  }
  return json.dump() + "\n";
}

class StatsCommand final : public Command {
 public:
  std::vector<Flag> Flags() override {
    const std::vector<Flag> own = {
        {"--columns", &columns_, "The columns to describe, with commas between; by default all"},
        {"--ignore-columns", &ignore_columns_, "Columns to leave out"},
        {"--category-columns", &category_columns_, "Numbers to count value by value"},
        {"--bins", &options_.bins, "About how many bins a histogram has; 0 for none",
         Flag::Range{0, 1000}},
        {"--json", &json_, "Print one JSON object"}};
    return Joined({own, accept_.Flags(), tls_.After({})});
  }

  absl::Status Run() override {
    if (!accept_.has_address()) return InvalidArgument("give --accept HOST:PORT and --sites");
    options_.columns = SplitList(columns_);
    options_.ignore_columns = SplitList(ignore_columns_);
    options_.category_columns = SplitList(category_columns_);
    MUSTER_ASSIGN_OR_RETURN(const auto coordinator, accept_.Start({}, tls_.Get()));
    MUSTER_ASSIGN_OR_RETURN(const SiteStatistics statistics,
                            ComputeStatistics(*coordinator, options_));
    std::fputs((json_ ? AsJson(statistics) : AsText(statistics)).c_str(), stdout);
    return absl::OkStatus();
  }

 private:
  std::string columns_;
  std::string ignore_columns_;
  std::string category_columns_;
  StatisticsOptions options_;
  bool json_ = false;
  AcceptFlags accept_;
  TlsFlags tls_;
};

}  // namespace

std::unique_ptr<Command> MakeStatsCommand() { return std::make_unique<StatsCommand>(); }

}  // namespace muster::internal
