#pragma once

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "muster/cluster/internal/mesh.h"
#include "muster/cluster/placement/partition.h"

namespace muster::cluster::internal {

// A kind of step, whose parts the tasks hold for as long as this lives. Immutable.
class Program {
 public:
  // Splits the step, and sleeps until each task has loaded its part.
  static absl::StatusOr<std::shared_ptr<const Program>> Register(std::shared_ptr<Mesh> mesh,
                                                                 uint64_t id, const Graph& placed,
                                                                 GraphCut cut, StepKind kind,
                                                                 const PlacementRules& rules);
  Program(std::shared_ptr<Mesh> mesh, uint64_t id, GraphCut cut, Layout layout);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  uint64_t id() const { return id_; }
  const GraphCut& cut() const { return cut_; }
  const Layout& layout() const { return layout_; }

  bool Involves(int member) const;

  // The fetches that a wire carries. Null if there are none.
  const std::vector<int>* FetchesOn(Wire wire) const;

  // Fails with INVALID_ARGUMENT if the tensor cannot be that feed.
  absl::Status CheckFeed(int feed, const Tensor& tensor) const;

 private:
  const std::shared_ptr<Mesh> mesh_;
  const uint64_t id_;
  const GraphCut cut_;
  const Layout layout_;
  absl::flat_hash_map<Wire, std::vector<int>> fetches_;
};

}  // namespace muster::cluster::internal
