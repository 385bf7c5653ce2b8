// A site's record of the sums that it has helped to unmask. Two sums of the same terms over
// different sites would reveal their difference, so the site refuses the second.
//
// The file is text. Its first line is "muster unmasked sums 1". Each other line is a sum's subject
// and the names of its sites, with a space between each two.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::internal {

inline constexpr std::string_view kUnmaskedSumsFile = "unmasked-sums.txt";

// A full record refuses new sums. If it forgot old ones, a coordinator could push one out.
inline constexpr size_t kMostUnmaskedSumsBytes = size_t{32} << 20;

// It reads the file for each call, so that the site's owner can take a line out at any time. Its
// errors are fit to send to the coordinator. Subjects and names have no white space. It blocks.
class UnmaskedSums {
 public:
  explicit UnmaskedSums(const std::filesystem::path& state_folder)
      : path_(state_folder / kUnmaskedSumsFile) {}

  // Fails with PERMISSION_DENIED if the subject was unmasked for other sites than these, with
  // RESOURCE_EXHAUSTED if it is new and the record is full, and with DATA_LOSS for a bad file.
  absl::Status Check(std::string_view subject, const std::vector<std::string>& sites) const;

  // Checks, and then puts the sum on the disk.
  absl::Status Add(std::string_view subject, const std::vector<std::string>& sites) const;

 private:
  // The file's text with this sum added; or nothing, if the file has it already.
  absl::StatusOr<std::optional<std::string>> With(std::string_view subject,
                                                  const std::vector<std::string>& sites) const;

  std::filesystem::path path_;
};

}  // namespace muster::internal
