// The data of one call of Train, wherever it lies.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/learning/internal/client_folders.h"
#include "muster/learning/internal/workers_data.h"
#include "muster/learning/trainer.h"
#include "muster/learning/training.h"

namespace muster::internal {

class RunData {
 public:
  // `batch` is as for ReadColumns. The options must outlive the result.
  static absl::StatusOr<RunData> Read(const TrainingOptions& options, const Type* batch);

  // The columns then have no rows.
  static RunData AtSites(const TrainingOptions& options, SiteClients sites);

  // Null unless the clients are sites.
  const SiteClients* sites() const { return sites_ ? &*sites_ : nullptr; }

  const ClientColumns& columns() const { return held_.data; }
  int64_t num_clients() const { return held_.clients; }
  double rows_a_client() const {
    return static_cast<double>(held_.rows) / static_cast<double>(held_.clients);
  }

  // They refer to this object, which must then stay where it is.
  std::vector<ClientData> Clients() const;
  // Empty unless the clients set examples aside.
  std::vector<ClientData> ClientTests() const;

  // What a checkpoint must share, named as the flags of `muster train` are.
  CheckpointFolder::Settings Settings() const;

  // Checks the workers' data against the split and against the trainer's checkpoint. Call it before
  // the first round.
  absl::Status IdentifyWorkersData(const Context& context, const CancelToken& cancel,
                                   Trainer& trainer);

 private:
  RunData(const TrainingOptions& options, DriverData held, double client_test_share);

  int64_t TestRowsOf(int64_t client) const;

  const TrainingOptions& options_;
  DriverData held_;  // With the training examples too, unless the workers hold them.
  double client_test_share_;
  std::optional<SiteClients> sites_;
  std::string folder_;
  ClientDigests digests_;  // What each client's files must hold throughout the run.
};

}  // namespace muster::internal
