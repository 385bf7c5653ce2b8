// From a user's files to clients' examples.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/data/examples.h"
#include "muster/data/image_options.h"
#include "muster/data/table_options.h"
#include "muster/learning/partition.h"

namespace muster {

// Which clients there are, and which examples each has.
struct Population {
  // A CSV file, an .npz file, a folder of IDX files that is laid out as MNIST is, or a folder of
  // PNG or JPEG files with a subfolder for each class. The default is that of Debian's
  // dataset-fashion-mnist.
  std::string data = "/usr/share/datasets/fashion-mnist";
  // By default 100 for IDX files; for other data, those of its client column, or from 10 to 100 by
  // its size.
  std::optional<int64_t> clients;
  Partition partition;
  // It also decides the test rows, the first weights and the cohorts.
  uint64_t seed = 0;
  // Of these, only the test share applies to a folder of PNG or JPEG files.
  TableOptions table;
  ImageOptions images;

  // For differential privacy. The test set is then taken to be public, and everything that is
  // logged or encoded comes from it alone: a table's scaling, its categories and its classes. With
  // a client column, whole clients are held out for testing.
  bool is_private = false;
};

// Training examples, sorted by client.
struct ClientExamples {
  int64_t num_clients() const { return std::ssize(starts) - 1; }
  Examples Client(int64_t client) const {
    return all.Rows(starts[client], starts[client + 1] - starts[client]);
  }

  Examples all;
  std::vector<int64_t> starts;  // The first row of each client, and then the number of rows.
};

struct PopulationData {
  ClientExamples train;
  Examples test;        // It may have no rows.
  int32_t classes = 0;  // 0 if the labels are numbers.

  // <classes,features,offset,scale>: the label of each class, the name of each feature, and what
  // made the inputs: (value - offset) / scale. If the labels are numbers,
  // <label_offset,label_scale> follow, which made them in the same way. For IDX files it is the
  // empty tuple.
  Value encoding;
};

// Blocks. Logs what it made of a file, and what it left out. A fault in a file gives
// INVALID_ARGUMENT with the row, the column and the cause, or DATA_LOSS if the file is damaged.
absl::StatusOr<PopulationData> ReadPopulation(const Population& population);

// The same before it is dealt out: one client has all the training examples, in their stored order.
// Only a client column still makes several clients.
absl::StatusOr<PopulationData> ReadExamples(const Population& population);

}  // namespace muster
