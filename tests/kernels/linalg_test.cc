// What the oracle cannot check of linear algebra, since it compares within a tolerance.

#include <string>
#include <vector>

#include <Eigen/Core>

#include "tests/kernels/graph_script.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

// Eigen's own choice of blocks gives other digests on processors with other caches.
TEST_CASE("large solves give the same bits on every processor", "[linalg]") {
  constexpr int64_t kSize = 300;
  Tensor matrix = Must(Tensor::Allocate(DType::kFloat64, {kSize, kSize}));
  for (int64_t i = 0; i < matrix.size(); ++i) {
    const bool on_diagonal = i % (kSize + 1) == 0;
    matrix.mutable_data<double>()[i] =
        on_diagonal ? 70 : static_cast<double>(i * i % 101 - 50) / 49;
  }
  GraphScript script;
  const std::string triangular = script.Add("MatrixTriangularSolve", {matrix, matrix});
  const std::string inverse = script.Add("MatrixInverse", {matrix});
  const std::vector<Tensor> results = Must(script.Run({triangular, inverse}));
  CHECK(results[0].ComputeDigest().ToString() == "22c503d3a4a20564ebca93e3a2fd7e02");
  CHECK(results[1].ComputeDigest().ToString() == "af24960802feaf5d00dbafef00357fa4");
  // A processor whose first cache has this size anyway gives those digests regardless.
  CHECK(Eigen::l1CacheSize() == 32 << 10);
  CHECK(Eigen::l2CacheSize() == 256 << 10);
  CHECK(Eigen::l3CacheSize() == 2 << 20);
}

}  // namespace
}  // namespace muster::testing
