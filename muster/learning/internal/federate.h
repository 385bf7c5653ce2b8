// From the rows of a file to the examples of clients.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "muster/data/support/table.h"
#include "muster/learning/population.h"

namespace muster::internal {

inline constexpr int64_t kUsualClients = 100;

// The name of the one feature of a folder of PNG or JPEG images.
inline constexpr const char* kPixelsFeature = "pixels";

enum class Dealing : uint8_t {
  kToClients,  // As the population says.
  kNone,       // Without a client column, the training rows stay together and in their order.
};

struct RowFacts {
  std::vector<int32_t> classes;  // Of each row.
  // So many of the last rows are the file's own test set.
  int64_t test_rows = 0;
  // If the file has a client column: the client of each of the other rows.
  std::vector<int32_t> owners;
};

struct RowOrder {
  int64_t train_rows() const { return starts.back(); }

  std::vector<int64_t> rows;    // Each client's in turn, and then the test rows.
  std::vector<int64_t> starts;  // As in ClientExamples.
};

// Holds test rows out, and deals the others to clients.
absl::StatusOr<RowOrder> OrderRows(const RowFacts& facts, const Population& population,
                                   Dealing dealing);

// Screens the table, orders its rows, and scales the features. It frees the table's features, and
// adds to its notes.
absl::StatusOr<PopulationData> Federate(DataTable& table, const Population& population,
                                        Dealing dealing = Dealing::kToClients);

// The same population, with a partition by a column written as its client column.
absl::StatusOr<Population> WithClientColumn(Population population);

// Federate, with the file's name in an error, and with the notes and the counts logged.
absl::StatusOr<PopulationData> FederateFile(absl::StatusOr<DataTable> table,
                                            const Population& population,
                                            Dealing dealing = Dealing::kToClients);

// For data that is no folder of PNG or JPEG images.
absl::Status CheckNoImageOptions(const Population& population);

// Logs the notes on some data, and a summary of it. Both tell of the clients' rows, so a private
// run logs neither.
void LogReading(const Population& population, std::span<const std::string> notes,
                std::string_view summary);

// Starts an error's message with the file's name.
absl::Status InFile(const absl::Status& status, const std::string& path);

}  // namespace muster::internal
