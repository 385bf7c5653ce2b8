// Writes a program for a device, and beside it computes each value with the CPU's kernels.
#pragma once

#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "muster/gpu/compiler/executable.h"
#include "muster/values/graph.h"

namespace muster::testing {

Tensor OnCpu(const std::string& op, const std::vector<Tensor>& inputs, const Attrs& attrs = {});

Tensor Integers(const std::vector<int64_t>& values);

// A node, and what each client should get for it.
struct Twin {
  operator gpu::NodeId() const { return id; }
  const Shape& shape() const { return values[0].shape(); }

  gpu::NodeId id{};
  std::vector<Tensor> values;
};

class TwinProgram : public gpu::Program {
 public:
  static constexpr int kClients = 3;

  explicit TwinProgram(uint64_t seed = 1) : random_(seed) {}

  // Inputs. Random numbers lie between the bounds.
  Twin Given(std::vector<Tensor> values, gpu::Sharing sharing = gpu::Sharing::kPerClient);
  Twin Shared(const Tensor& value);
  Twin Random(Shape shape, gpu::Sharing sharing = gpu::Sharing::kPerClient,
              DType dtype = DType::kFloat32, double low = -1, double high = 1);

  // The same tensor for all clients, as an operand of the CPU's op alone.
  static Twin Fixed(const Tensor& value) { return {{}, std::vector(kClients, value)}; }

  // Pairs a node with the CPU's op.
  Twin Pair(gpu::NodeId id, const std::string& op, const std::vector<Twin>& inputs,
            const Attrs& attrs = {});

  // Adds an output or an update. Floats may differ by this share of their size, or of 1.
  void Expect(const Twin& value, std::string label, double tolerance = 1e-5);
  void ExpectUpdate(const Twin& input, const Twin& value, double tolerance = 1e-5);

  // Runs it three times on the test's device, and checks the values and that their bits repeat.
  // Then checks the last client alone. Returns the executable.
  std::unique_ptr<gpu::Executable> Check();

 private:
  struct Expected {
    Twin twin;
    std::string label;
    double tolerance = 0;
    int input = -1;  // Of an update.
  };

  // For each expected value, the tensor of each of these clients.
  std::vector<std::vector<Tensor>> Run(gpu::Executable& executable, int first, int count,
                                       int times);

  std::mt19937_64 random_;
  std::vector<Twin> given_;
  std::vector<Expected> expected_;
};

}  // namespace muster::testing
