// Making sure that the data on the workers is the data that a run is meant to train on.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/base/digest.h"
#include "muster/executors/context.h"

namespace muster::internal {

// The digest of each client's files. Digest() stands for one that is not known.
using ClientDigests = std::vector<Digest>;

struct ExpectedData {
  std::string folder;  // ClientsFolder.
  int64_t clients = 0;
  Type batch;                       // A client has a file for each of its tensors.
  Digest driver;                    // DigestOfDriverData.
  std::span<const Digest> written;  // What the split wrote, if the driver's folder tells.
  std::span<const Digest> resumed;  // What the run began with, if its checkpoint tells.
};

// Asks the workers for the digests of all clients. Fails with FAILED_PRECONDITION if the workers'
// folders are from different splits, or from another than the driver's, or if a client differs from
// `resumed`. A client of the right split whose files were edited since is accepted, and logged.
//
// For a client that the pool may leave out, and that no worker has now, it gives the expected one.
absl::StatusOr<ClientDigests> IdentifyWorkersData(const Context& context,
                                                  const ExpectedData& expected,
                                                  const CancelToken& cancel);

// The URI of a client's files, which a worker refuses unless they still have this digest.
std::string PinnedClientUri(std::string_view folder, int64_t client, const Digest& digest);

}  // namespace muster::internal
