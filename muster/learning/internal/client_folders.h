// The folders that SplitPopulation writes.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/base/digest.h"
#include "muster/learning/population.h"
#include "muster/learning/training/client_columns.h"

namespace muster::internal {

// The folder under a worker's data root that has a folder for each client, named by its number. It
// tells how the examples were dealt out, so a run with another count, partition or seed finds none.
std::string ClientsFolder(const Population& population, int64_t clients);

// Every worker's folder of one split has the same file of this name at its root, and a folder of
// any other split has a different one. Folders of format 1 have none. Its int64 numbers are the
// format, and then the two digests.
inline constexpr std::string_view kSplitIdFile = "split-id.npy";
inline constexpr int64_t kSplitIdSize = 5;
struct SplitId {
  Digest clients;  // DigestOfClients.
  Digest driver;   // DigestOfDriverData.
};
absl::StatusOr<SplitId> DecodeSplitId(const Tensor& stored);

Digest DigestOfClients(std::span<const Digest> clients);
Digest DigestOfDriverData(const ClientColumns& data);

struct DriverData {
  ClientColumns data;  // Without training examples.
  int64_t clients = 0;
  int64_t rows = 0;  // Of all the clients, for a table.
  // Of each client's files as they were written. Empty unless this is a driver's folder of
  // format 2.
  std::vector<Digest> digests;
};

// From the driver's folder, or from the data that was split. `batch` is as for ReadColumns.
absl::StatusOr<DriverData> ReadDriverData(const Population& population, const Type* batch);

}  // namespace muster::internal
