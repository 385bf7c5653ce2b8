#include "muster/sites/secure/unmasked_sums.h"

#include <system_error>

#include "muster/base/status.h"
#include "muster/base/support/files/file_system.h"
#include "muster/base/support/log.h"

namespace muster::internal {
namespace {

constexpr std::string_view kHeader = "muster unmasked sums 1\n";

// The cause has a path in it, so only the site's own log gets it.
absl::Status Unusable(std::string_view cause) {
  LogWarning(cause);
  return Error(absl::StatusCode::kDataLoss, "the site cannot use its ", kUnmaskedSumsFile,
               "; its own log says why");
}

absl::StatusOr<std::string> ReadRecord(const std::filesystem::path& path) {
  std::error_code error;
  if (!std::filesystem::exists(path, error) && !error) return std::string(kHeader);
  absl::StatusOr<std::string> text = ReadWholeFile(path);
  if (!text.ok()) return Unusable(FromAbsl(text.status().message()));
  // An editor may have saved it with other line ends, or without the last.
  std::erase(*text, '\r');
  if (!text->ends_with('\n')) text->push_back('\n');
  if (text->starts_with(kHeader)) return text;
  return Unusable(
      Concat(Quote(path.string()), " is damaged, or is from a later version of Muster"));
}

}  // namespace

absl::StatusOr<std::optional<std::string>> UnmaskedSums::With(
    std::string_view subject, const std::vector<std::string>& sites) const {
  MUSTER_ASSIGN_OR_RETURN(std::string text, ReadRecord(path_));
  const std::string names = Join(sites, " ");
  const std::string line_start = Concat("\n", subject, " ");
  if (const size_t found = text.find(line_start); found != std::string::npos) {
    const size_t first = found + line_start.size();
    const std::string earlier = text.substr(first, text.find('\n', first) - first);
    if (earlier == names) return std::nullopt;
    return Error(absl::StatusCode::kPermissionDenied,
                 "this computation was already summed, with the same arguments, over the sites ",
                 Quote(earlier), ". A sum over ", Quote(names),
                 " would reveal the difference. Run it with the earlier sites, or ask each site's "
                 "owner to delete the line ",
                 subject, " from ", kUnmaskedSumsFile);
  }
  text += Concat(subject, " ", names, "\n");
  if (text.size() <= kMostUnmaskedSumsBytes) return text;
  return ResourceExhausted("the site's ", kUnmaskedSumsFile,
                           " is full; its owner can delete the lines of data that is long gone");
}

absl::Status UnmaskedSums::Check(std::string_view subject,
                                 const std::vector<std::string>& sites) const {
  return With(subject, sites).status();
}

absl::Status UnmaskedSums::Add(std::string_view subject,
                               const std::vector<std::string>& sites) const {
  MUSTER_ASSIGN_OR_RETURN(const std::optional<std::string> text, With(subject, sites));
  if (!text) return absl::OkStatus();
  const absl::Status written = WriteWholeFile(path_, {*text}, Durability::kOnDisk);
  return written.ok() ? written : Unusable(FromAbsl(written.message()));
}

}  // namespace muster::internal
