#include "muster/sites/policy/request_store.h"

#include <algorithm>
#include <array>
#include <string>
#include <system_error>
#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/files/file_system.h"
#include "muster/serialization/file.h"
#include "muster/sites/policy/sha256.h"
#include "muster/sites/policy/stored_value.h"

namespace muster::internal {
namespace {

constexpr int64_t kVersion = 1;
constexpr std::string_view kType =
    "<version=int64,digest=str,state=str,asker=str,time=str,description=str[?]>";

// In the order of ApprovalRequest::State.
constexpr std::array<std::string_view, 3> kStates = {"pending", "approved", "denied"};

}  // namespace

absl::Status RequestStore::Create() const { return MakeFolder(folder_); }

bool RequestStore::exists() const {
  std::error_code error;
  return std::filesystem::status(folder_, error).type() != std::filesystem::file_type::not_found;
}

absl::StatusOr<std::optional<ApprovalRequest>> RequestStore::Find(std::string_view digest) const {
  MUSTER_RETURN_IF_ERROR(CheckIsSha256Hex(digest));
  const std::filesystem::path path = folder_ / digest;
  MUSTER_ASSIGN_OR_RETURN(const std::optional<Value> stored,
                          LoadStoredValue(path, kVersion, kType));
  if (!stored) return std::nullopt;
  const auto text = [&](size_t field) { return (*stored)[field].tensor().scalar<std::string>(); };
  const auto* const state = std::ranges::find(kStates, text(2));
  if (text(1) != digest || state == kStates.end()) {
    return Error(absl::StatusCode::kDataLoss, Quote(path.string()), " is not that request's file");
  }
  const std::span<const std::string> description = (*stored)[5].tensor().values<std::string>();
  return ApprovalRequest{.digest = text(1),
                         .state = static_cast<ApprovalRequest::State>(state - kStates.begin()),
                         .asker = text(3),
                         .time = text(4),
                         .description = {description.begin(), description.end()}};
}

absl::StatusOr<std::vector<ApprovalRequest>> RequestStore::List() const {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::filesystem::path> files, ListFolder(folder_));
  std::vector<ApprovalRequest> requests;
  for (const std::filesystem::path& file : files) {
    const std::string digest = file.filename();
    if (!CheckIsSha256Hex(digest).ok()) continue;  // Such as a file that is being written.
    MUSTER_ASSIGN_OR_RETURN(std::optional<ApprovalRequest> request, Find(digest));
    if (request) requests.push_back(*std::move(request));
  }
  std::ranges::stable_sort(requests, {}, &ApprovalRequest::time);
  return requests;
}

absl::Status RequestStore::Add(const ApprovalRequest& request) const {
  MUSTER_ASSIGN_OR_RETURN(std::vector<ApprovalRequest> others, List());
  std::erase_if(others, [](const ApprovalRequest& other) {
    return other.state != ApprovalRequest::State::kPending;
  });
  for (size_t oldest = 0; others.size() - oldest >= kMostPending; ++oldest) {
    const std::filesystem::path path = folder_ / others[oldest].digest;
    std::error_code error;
    std::filesystem::remove(path, error);
    if (error) return FileFailure("remove", path, error.value());
  }
  return Save(request);
}

absl::Status RequestStore::Save(const ApprovalRequest& request) const {
  const std::string state(kStates[static_cast<size_t>(request.state)]);
  return SaveValue(folder_ / request.digest,
                   Value::Tuple({kVersion, request.digest, state, request.asker, request.time,
                                 Tensor::Vector<std::string>(request.description)},
                                {"version", "digest", "state", "asker", "time", "description"}));
}

}  // namespace muster::internal
