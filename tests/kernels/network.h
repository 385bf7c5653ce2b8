// Small graphs for the tests of neural-network kernels and their rewrites.
#pragma once

#include <memory>
#include <random>
#include <string>
#include <vector>

#include "muster/engine/op_table.h"
#include "muster/kernels/standard_ops.h"

namespace muster::testing {

// Whole numbers from -2 to 2, so that sums of their products are exact in any order. A share of
// `1 - density` more of them are zero.
Tensor SmallNumbers(const Shape& shape, std::mt19937& random, double density = 1);

// The control, math, network and state ops, without the rewrites that fuse them.
const std::shared_ptr<const OpTable>& UnfusedOps();

class Network {
 public:
  struct Options {
    std::shared_ptr<const OpTable> ops = StandardOps();
    int threads = 1;
    DType floats = DType::kFloat32;  // Inputs of float32 are cast to this.
    bool owned = false;              // Whether the graph gets copies that it may overwrite.
  };

  // Each gives the name of a new node.
  std::string Input(Tensor value);
  std::string Op(std::string op, std::vector<std::string> inputs, Attrs attrs = {});

  // A variable's handle, and a control input that waits for its first value.
  std::pair<std::string, std::string> Variable(const std::string& value);

  const std::vector<Node>& nodes() const { return nodes_; }

  absl::StatusOr<std::vector<Tensor>> Run(const std::vector<std::string>& fetches,
                                          const Options& options);

  // Of the latest run.
  const std::vector<std::string>& ops() const { return ops_; }
  int CountRuns(std::string_view op) const;
  const std::byte* BufferOf(const std::string& input) const;

 private:
  std::vector<Node> nodes_;
  std::vector<std::string> feeds_;
  std::vector<Tensor> inputs_;
  std::vector<std::string> ops_;
  std::vector<const std::byte*> buffers_;
};

}  // namespace muster::testing
