// Counts, means, deviations and histograms over the sites' own files. This is `muster stats`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "muster/sites/coordinator.h"

namespace muster {

struct StatisticsOptions {
  std::vector<std::string> columns;  // If empty, all.
  std::vector<std::string> ignore_columns;
  // Numbers that are counted value by value, as texts are.
  std::vector<std::string> category_columns;

  // About how many bins cover three deviations on each side of the mean. With 0 there are none.
  int64_t bins = 10;

  CancelToken cancel;
};

// A site withholds each count that is below its policy's least number of rows, and one more if the
// total would give those away. So a count here is a lower bound, unless `withheld` is 0.
struct ColumnSummary {
  struct Bin {
    // It holds the values from `low` up to, and not including, `high`. Either may be infinite.
    double low = 0;
    double high = 0;
    int64_t count = 0;
  };
  struct Category {
    std::string name;
    int64_t count = 0;
  };

  std::string name;  // As in "age", or "x[3]" for a position in an array.
  bool is_text = false;

  // Of numbers: the rows that have a value. Of texts: all the rows.
  int64_t count = 0;
  // The deviation divides by one less than the number of values. Both leave out a site at which
  // they would describe a few rows, and `in_mean` of the `count` rows are in them.
  std::optional<double> mean;
  std::optional<double> deviation;
  int64_t in_mean = 0;

  std::vector<Bin> histogram;  // Without empty bins at its ends.
  std::vector<Category> categories;
  int64_t withheld = 0;  // Of the `count` rows, those that are in no bin and no category.
};

struct SiteStatistics {
  struct Site {
    std::string name;
    int64_t rows = 0;
  };

  std::vector<Site> sites;
  std::vector<ColumnSummary> columns;
};

// Waits for the federation, and blocks until all the sites have answered. Fails with
// INVALID_ARGUMENT, naming the site and the column, if their columns do not match; and with
// UNAVAILABLE if a site is late or lost.
absl::StatusOr<SiteStatistics> ComputeStatistics(Coordinator& coordinator,
                                                 const StatisticsOptions& options = {});

}  // namespace muster
