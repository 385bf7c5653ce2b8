// A site's record of what it was asked, what it decided and what it sent.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/sites/site_records.h"

namespace muster::internal {

// Fields that are empty are left out. Texts may be anyone's: they are escaped, and cut if long.
struct AuditEntry {
  std::string decision;
  std::string asker;
  std::string digest;
  std::string reason;
  std::optional<int64_t> rows;

  std::string sent;  // What is about to leave: its types, or a few words.
  std::optional<int64_t> bytes;
  std::vector<std::string> sites;
  std::optional<double> epsilon;  // The total that has been spent.
};

// As in "2025-03-01T12:00:00.000Z".
std::string UtcNow();

// The file audit.jsonl in a state folder. Each line ends with the hash of the line before it, and
// then its own. A chain cannot show that its end was cut off, so audit.head has a copy of the last
// line. Any number of processes may use the log at once. The methods block.
class AuditLog {
 public:
  explicit AuditLog(const std::filesystem::path& state_folder);

  // The entry is on the disk when this returns.
  absl::Status Append(const AuditEntry& entry) const;

  absl::StatusOr<AuditSummary> Verify() const;

 private:
  std::filesystem::path path_;
  std::filesystem::path head_path_;
};

}  // namespace muster::internal
