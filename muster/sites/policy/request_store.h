// The computations that drivers have asked a site for, and what its owner has decided.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/sites/site_records.h"

namespace muster::internal {

// The folder `requests` of a state folder, with a file for each digest. A file is replaced in one
// step, so the site and its owner's commands need no lock. The methods block.
class RequestStore {
 public:
  // Of the requests that the owner has yet to decide on, only so many are kept.
  static constexpr size_t kMostPending = 100;

  explicit RequestStore(const std::filesystem::path& state_folder)
      : folder_(state_folder / "requests") {}

  absl::Status Create() const;
  bool exists() const;

  // Fails with INVALID_ARGUMENT for text that is no digest.
  absl::StatusOr<std::optional<ApprovalRequest>> Find(std::string_view digest) const;

  // Oldest first.
  absl::StatusOr<std::vector<ApprovalRequest>> List() const;

  // The request is on the disk when these return. Add first makes room among the pending ones.
  absl::Status Add(const ApprovalRequest& request) const;
  absl::Status Save(const ApprovalRequest& request) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace muster::internal
