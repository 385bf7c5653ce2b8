// Asking the sites what their columns hold.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "muster/executors/context.h"
#include "muster/sites/agreement/columns.h"
#include "muster/sites/data/summaries.h"

namespace muster::internal {

// The sites of one federation, to which each question goes. It borrows them. Its methods block.
class SitePoll {
 public:
  SitePoll(const Coordinator& coordinator, std::span<const NamedSite> sites, CancelToken cancel)
      : context_(coordinator.factory()), sites_(sites), cancel_(std::move(cancel)) {}

  // A value at the clients, with a reference of this type to each site.
  Value Refer(const DataRequest& request, const Type& type) const;

  // The sum over the sites of int64[size].
  absl::StatusOr<Tensor> AddUp(const DataRequest& request, int64_t size) const;

  // Each site's answer, in a tuple.
  absl::StatusOr<Value> Collect(const DataRequest& request, const Type& type) const;

  std::span<const NamedSite> sites() const { return sites_; }

 private:
  Context context_;
  std::span<const NamedSite> sites_;
  CancelToken cancel_;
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
absl::StatusOr<FederationSummary> Summarize(const SitePoll& poll,
                                            std::span<const SharedColumn* const> named,
                                            std::span<const SharedColumn* const> measured,
                                            const Value& earlier = {});

}  // namespace muster::internal
