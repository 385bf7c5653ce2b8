// Asking the sites what their columns hold.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "muster/sites/agreement/columns.h"
#include "muster/sites/data/summaries.h"

namespace muster::internal {

// The sites of one federation, to which each question goes. It borrows them and the coordinator.
// Its methods block, and leave out a site that is late or lost.
class SitePoll {
 public:
  SitePoll(const Coordinator& coordinator, std::span<const NamedSite> sites, CancelToken cancel)
      : coordinator_(coordinator), sites_(sites), cancel_(std::move(cancel)) {}

  // A value at the clients, with a reference of this type to each site.
  Value Refer(const DataRequest& request, const Type& type) const;

  // The sum over the sites of int64[size].
  absl::StatusOr<Tensor> AddUp(const DataRequest& request, int64_t size);

  // For each site, a tuple with the names of each column. A site that is left out has no names.
  absl::StatusOr<Value> CollectNames(const DataRequest& request);

  // Those that were left out of any question so far.
  const std::set<std::string>& absent() const { return absent_; }

  std::span<const NamedSite> sites() const { return sites_; }

 private:
  absl::StatusOr<Value> Ask(const Computation& computation, Value references);

  const Coordinator& coordinator_;
  std::span<const NamedSite> sites_;
  CancelToken cancel_;
  std::set<std::string> absent_;
};

struct Categories {
  std::vector<std::string> names;  // Those that any site names, in sorted order.
  bool has_rare = false;           // Whether some site has others, which it does not name.
};

struct FederationSummary {
  // By the columns' names.
  std::map<std::string, Categories> categories;
  std::map<std::string, std::vector<Moments>> moments;

  // The questions and the sites' answers.
  Value record;
};

// Learns the categories of some columns, and the moments of others. If `earlier` is the record of
// the same questions, it asks nothing.
absl::StatusOr<FederationSummary> Summarize(SitePoll& poll,
                                            std::span<const SharedColumn* const> named,
                                            std::span<const SharedColumn* const> measured,
                                            const Value& earlier = {});

}  // namespace muster::internal
