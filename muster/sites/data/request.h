// What a driver asks of a site's file. It travels as JSON, in the URI of a reference.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/data/table_options.h"
#include "muster/values/computation.h"

namespace muster::internal {

struct ColumnRequest {
  enum class Form : uint8_t {
    kValues,      // As they are, or scaled.
    kIndicators,  // A 0 or a 1 for each category.
    kIndex,       // The position of the value among the categories.
  };

  std::string name;
  Form form = Form::kValues;
  std::vector<std::string> categories;

  // For rows: the tensor of the batch that gets the column, counted depth first. Columns with the
  // same tensor lie side by side.
  int64_t tensor = 0;
  // A row whose label is missing, or is none of the categories, is left out.
  bool is_label = false;
  // Each is empty, or has one number for the column, or one for each position in a row. A value
  // becomes (value - offset) / scale, and a missing one is first replaced by its fill.
  std::vector<double> offsets;
  std::vector<double> scales;
  std::vector<double> fills;
  // For images: the height, width and channels to read them with, and whether the channels then
  // move to the front.
  std::vector<int64_t> image_shape;
  bool channels_first = false;

  // For counts of numbers: the rising edges between the bins, for each position in a row.
  std::vector<std::vector<double>> edges;
};

struct DataRequest {
  // summaries.h describes the last three.
  enum class Kind : uint8_t { kTrainingRows, kTestRows, kMoments, kNames, kCounts };

  bool is_for_rows() const { return kind == Kind::kTrainingRows || kind == Kind::kTestRows; }

  Kind kind = Kind::kTrainingRows;
  std::vector<ColumnRequest> columns;

  // The others are for rows. The share does not apply at a site that has a test set of its own.
  double test_share = 0;
  // Whether the rows come in one random order, which never changes, in place of the file's.
  bool shuffled = false;
  // For a sequence. With 0, its elements are single rows.
  int64_t batch_size = 0;
  TableOptions::Missing missing = TableOptions::Missing::kError;
};

std::string EncodeRequest(const DataRequest& request);

// Checks the ranges of the numbers, but not that the request fits a file.
absl::StatusOr<DataRequest> DecodeRequest(std::string_view text);

// The reference that carries an encoded request to a site, and the request that a reference has.
// That is empty for a reference to all of a site's data.
Computation::Data ReferenceTo(std::string_view site, std::string_view request);
std::string_view RequestIn(const Computation::Data& reference);

}  // namespace muster::internal
