#include "muster/privacy/internal/noise.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

constexpr int64_t kTileSize = 1 << 15;

// Takes the tensors of a nest as the consecutive parts of one vector.
class NoiseAdder {
 public:
  NoiseAdder(const NoisePlan& plan, const Tensor& buffers, const SecretKey& key,
             Scheduler& scheduler)
      : plan_(plan),
        key_(key),
        scheduler_(scheduler),
        buffers_(buffers),
        next_buffers_(Tensor::Like(buffers)) {}

  absl::StatusOr<NoisyMean> Run(const Value& sums) && {
    MUSTER_ASSIGN_OR_RETURN(Value mean, AddToNest(sums));
    if (elements_done_ != plan_.elements) return WrongSums();
    return NoisyMean{std::move(mean), std::move(next_buffers_)};
  }

 private:
  absl::Status WrongSums() const {
    return InvalidArgument("the sums must be int64 tensors of ", plan_.elements,
                           " elements in all");
  }

  absl::StatusOr<Value> AddToNest(const Value& sums) {
    if (sums.is_tensor()) return AddToTensor(sums.tensor());
    if (!sums.is_tuple()) return WrongSums();
    std::vector<Value> means;
    for (const Value& element : sums.elements()) {
      MUSTER_ASSIGN_OR_RETURN(means.emplace_back(), AddToNest(element));
    }
    return Value::Tuple(std::move(means), sums.names());
  }

  absl::StatusOr<Value> AddToTensor(const Tensor& sums) {
    if (sums.dtype() != DType::kInt64 || sums.size() > plan_.elements - elements_done_) {
      return WrongSums();
    }
    MUSTER_ASSIGN_OR_RETURN(Tensor mean, Tensor::Allocate(DType::kFloat64, sums.shape()));
    std::vector<absl::Status> statuses((sums.size() + kTileSize - 1) / kTileSize);
    scheduler_.ParallelFor(std::ssize(statuses), [&](int64_t tile) {
      const int64_t first = tile * kTileSize;
      const int64_t count = std::min(kTileSize, sums.size() - first);
      statuses[tile] = AddToTile(sums.values<int64_t>().subspan(first, count),
                                 elements_done_ + first, mean.mutable_data<double>() + first);
    });
    for (const absl::Status& status : statuses) MUSTER_RETURN_IF_ERROR(status);
    elements_done_ += sums.size();
    return Value(std::move(mean));
  }

  // `position` is that of the tile's first element in the whole vector.
  absl::Status AddToTile(std::span<const int64_t> sums, int64_t position, double* mean) {
    MUSTER_ASSIGN_OR_RETURN(SecureRandom random, SecureRandom::Open(key_, 1 + position));
    const std::span<const BufferedToeplitz::Buffer> matrix = plan_.matrix.buffers;
    const double* before = buffers_.data<double>() + position * matrix.size();
    double* after = next_buffers_.mutable_data<double>() + position * matrix.size();
    const double unit = 1 / (std::ldexp(plan_.bound, plan_.shift) * plan_.cohort);
    for (const int64_t sum : sums) {
      int64_t noise = plan_.noise_multiplier > 0 ? random.Gaussian() : 0;
      if (!matrix.empty()) {
        // Solves the next row of C noise = z.
        double carried = 0;
        for (size_t i = 0; i < matrix.size(); ++i) carried += matrix[i].scale * before[i];
        noise -= std::llrint(carried);
        for (const auto& buffer : matrix) {
          *after++ = buffer.decay * *before++ + static_cast<double>(noise);
        }
      }
      // This addition is exact, so no rounding can tell the sum from the noise.
      *mean++ = static_cast<double>((static_cast<__int128>(sum) << plan_.shift) + noise) * unit;
    }
    return absl::OkStatus();
  }

  const NoisePlan& plan_;
  const SecretKey& key_;
  Scheduler& scheduler_;
  const Tensor& buffers_;
  Tensor next_buffers_;
  int64_t elements_done_ = 0;
};

}  // namespace

absl::StatusOr<NoisyMean> AddNoise(const NoisePlan& plan, const Value& sums, const Tensor& buffers,
                                   const SecretKey& key, Scheduler& scheduler) {
  return NoiseAdder(plan, buffers, key, scheduler).Run(sums);
}

}  // namespace muster::internal
