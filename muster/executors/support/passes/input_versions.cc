#include "muster/executors/support/passes/input_versions.h"

#include <algorithm>
#include <map>
#include <utility>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

using Version = InputVersions::Version;

// Enough for a message. Keeping all would take memory for each input at each worker.
constexpr size_t kMostWorkersNamed = 3;
constexpr size_t kMostVersionsShown = 8;

bool IsSame(const Version& a, const Version& b) {
  if (!a.present || !b.present) return a.present == b.present;
  if (a.content.ok() && b.content.ok()) return *a.content == *b.content;
  return a.content.status().code() == b.content.status().code();
}

std::string NameThrough(std::string_view child, std::string_view worker) {
  return Concat(child, child.empty() || worker.empty() ? "" : " > ", worker);
}

std::string Describe(const Version& version) {
  const std::string workers = Join(version.workers, ", ");
  if (!version.present) return Concat("none at ", workers);
  return Concat("version ", version.content->ToString().substr(0, 8), " at ", workers);
}

absl::Status CheckEntry(const InputVersions::Entry& entry, bool all_must_have) {
  std::vector<const Version*> versions;
  for (const Version& version : entry.versions) {
    if (version.present || all_must_have) versions.push_back(&version);
  }
  std::ranges::sort(versions, {}, &Version::workers);
  for (const Version* version : versions) {
    if (!version->present || version->content.ok()) continue;
    return Annotate(version->content.status(), DescribeInput(entry.input), " at worker ",
                    *version->workers.begin());
  }
  if (versions.size() < 2) return absl::OkStatus();

  std::vector<std::string> shown;
  for (const Version* version : versions) {
    if (shown.size() < kMostVersionsShown) shown.push_back(Describe(*version));
  }
  return FailedPrecondition(
      "the workers disagree on ", DescribeInput(entry.input), ": ", Join(shown, "; "),
      ". Copies must hold the same bytes, and different data needs different names");
}

}  // namespace

std::string DescribeInput(const Value& input) {
  if (!input.is_tensor() || input.tensor().dtype() != DType::kString) return input.ToString();
  const std::span texts = input.tensor().values<std::string>();
  if (texts.size() == 1) return Concat("the file ", Quote(texts[0]));
  if (texts.size() != 2) return input.ToString();
  return Concat("the files in ", Quote(texts[0]), " that match ", Quote(texts[1]));
}

void InputVersions::Add(const Value& input, const Version& version) {
  const Digest key = input.ComputeDigest(HashFunction::kSha256);
  std::vector<Version>& versions = entries_.try_emplace(key, Entry{input}).first->second.versions;
  const auto same =
      std::ranges::find_if(versions, [&](const Version& known) { return IsSame(known, version); });
  if (same == versions.end()) return versions.push_back(version);

  // Two errors of one code may differ in their text. The first worker's is the one that is shown.
  if (version.workers < same->workers) same->content = version.content;
  same->workers.insert(version.workers.begin(), version.workers.end());
  while (same->workers.size() > kMostWorkersNamed) same->workers.erase(--same->workers.end());
}

void InputVersions::Merge(const InputVersions& other, std::string_view child) {
  for (const auto& [key, entry] : other.entries_) {
    for (const Version& version : entry.versions) {
      Version renamed{version.present, version.content};
      for (const std::string& worker : version.workers) {
        renamed.workers.insert(NameThrough(child, worker));
      }
      Add(entry.input, renamed);
    }
  }
}

std::vector<Value> InputVersions::Inputs() const {
  std::vector<Value> inputs;
  for (const auto& [key, entry] : entries_) inputs.push_back(entry.input);
  return inputs;
}

absl::Status InputVersions::CheckAgreement(bool all_must_have) const {
  std::map<std::string, absl::Status> failures;
  for (const auto& [key, entry] : entries_) {
    absl::Status status = CheckEntry(entry, all_must_have);
    if (!status.ok()) failures.emplace(DescribeInput(entry.input), std::move(status));
  }
  if (failures.empty()) return absl::OkStatus();
  const absl::Status& first = failures.begin()->second;
  return failures.size() == 1 ? first : Annotate(first, "and ", failures.size() - 1, " more");
}

}  // namespace muster::internal
