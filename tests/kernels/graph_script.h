#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/base/random_key.h"
#include "muster/values/graph.h"

namespace muster::testing {

// A graph of ops on given tensors, which run one after another.
class GraphScript {
 public:
  // Gives the node's name.
  std::string Add(std::string op, const std::vector<Tensor>& inputs, Attrs attrs = {});

  // The same, with the output of the node `handle` as a first input.
  std::string AddOn(const std::string& handle, std::string op, const std::vector<Tensor>& inputs,
                    Attrs attrs = {});

  // Runs all of it with fresh resources, and gives the outputs of these nodes.
  absl::StatusOr<std::vector<Tensor>> Run(const std::vector<std::string>& fetches = {},
                                          const RandomKey& key = RandomKey::FromSeed(1)) const;

 private:
  std::vector<Node> nodes_;
  std::vector<std::string> feeds_;
  std::vector<Tensor> arguments_;
  std::string last_;
};

}  // namespace muster::testing
