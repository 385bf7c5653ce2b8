// Data that stays where it is. A Computation::Data stands for a value, and the process that runs
// the client asks its resolver for it.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "muster/base/cancellation.h"
#include "muster/values/value.h"

namespace muster {

// Both methods are called on many compute threads at once. They may read local files, but should
// not wait for anything slower.
class DataResolver {
 public:
  virtual ~DataResolver() = default;

  // Whether this process has the data. A pool sends a client only to a worker that does. It is
  // asked for each client in each pass, so it should be cheap. Say yes for a reference that Resolve
  // would refuse for any reason but absence, so that the caller gets that error.
  virtual bool Holds(const Computation::Data& reference) const = 0;

  // The value, which is then checked against `type` if the reference has one.
  virtual absl::StatusOr<Value> Resolve(const Computation::Data& reference,
                                        const std::optional<Type>& type,
                                        const CancelToken& cancel) const = 0;
};

}  // namespace muster
