#include "muster/values/support/shared_constants.h"

#include <memory>
#include <mutex>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace muster::internal {
namespace {

// A smaller constant takes little more than its entry in the table would.
constexpr size_t kFewestBytesShared = 1024;

class ConstantTable {
 public:
  // The constant that is in use under this one's digest; or else this one, which then is.
  std::shared_ptr<const Tensor> FindOrAdd(const Tensor& constant) {
    const Digest digest = constant.ComputeDigest();
    // Declared before the lock, so that it is destroyed after it if another is found.
    std::shared_ptr<const Tensor> added(new Tensor(constant), [this, digest](const Tensor* unused) {
      Forget(digest);
      delete unused;
    });
    const std::lock_guard lock(mutex_);
    std::weak_ptr<const Tensor>& entry = constants_[digest];
    if (std::shared_ptr<const Tensor> found = entry.lock()) return found;
    entry = added;
    return added;
  }

 private:
  void Forget(const Digest& digest) {
    const std::lock_guard lock(mutex_);
    const auto found = constants_.find(digest);
    if (found != constants_.end() && found->second.expired()) constants_.erase(found);
  }

  std::mutex mutex_;
  absl::flat_hash_map<Digest, std::weak_ptr<const Tensor>> constants_;
};

}  // namespace

Tensor ShareConstant(Tensor constant) {
  static auto* const table = new ConstantTable;
  if (!IsPlain(constant.dtype())) return constant;
  if (constant.byte_size() < kFewestBytesShared) {
    // It may be a view of the message that it came in, and would keep all of that alive.
    constant.MakeUnique();
    return constant;
  }
  const std::shared_ptr<const Tensor> shared = table->FindOrAdd(constant);
  // A driver could craft a collision of the fast digest, so the elements are compared too.
  if (*shared != constant) return constant;
  return Tensor::Borrow(shared->dtype(), shared->shape(), {shared->bytes(), shared->byte_size()},
                        shared)
      .value_or(constant);
}

}  // namespace muster::internal
