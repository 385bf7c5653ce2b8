// Site processes with certificates, and a coordinator whose every request a test can see or change.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "muster/executors/support/passes/pass.h"
#include "muster/sites/link/requests.h"
#include "tests/sites/federation.h"
#include "tests/support/process.h"

namespace muster::testing {

// The sites are "a", "b" and so on. The column x of site i sums to 2^i, so a sum shows just who
// is in it.
class SecureFederation {
 public:
  // Each site pins the first `pinned` of them. All have certificates of the one authority.
  SecureFederation(int sites, int pinned);

  // The sum of each site's total times the model, over the sites whose names are in `cohort`.
  absl::StatusOr<Tensor> Sum(std::string_view cohort, const Tensor& model);

  // Called before each request goes out.
  std::function<void(char site, internal::SiteRequest& request)> on_request;

  // All that the coordinator has got in the last Sum, by the kind of request and then by site.
  std::map<std::string, std::map<char, Value>, std::less<>> received;
  std::vector<std::string> took_part;

  absl::StatusOr<Value> Ask(char site, std::string_view kind, Value body) const;

  void Kill(char site) { processes_.at(site)->Kill(); }
  void Start(char site);
  std::string AuditLog(char site) const;

 private:
  std::string PathOf(char site, std::string_view suffix) const;

  ScratchFolder folder_;
  std::unique_ptr<RawCoordinator> coordinator_;
  std::map<char, std::unique_ptr<Process>> processes_;
};

}  // namespace muster::testing
