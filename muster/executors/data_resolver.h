// Data that stays where it is. A Computation::Data stands for a value, and the process that runs
// the client asks its resolver for it.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "muster/base/cancellation.h"
#include "muster/base/digest.h"
#include "muster/values/value.h"

namespace muster {

// All methods are called on many threads at once, and may block, as on a database: the concurrent
// and federating executors call them on the blocking pool. A client's data may be resolved some
// time before its turn. An exception from a method fails the call that needed the data.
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

  // A digest of the data's content. Two resolvers must give the same digest only if Resolve gives
  // the same value from both. In each pass, a pool asks all the workers that hold one reference,
  // if there are several, and fails the call if their digests differ.
  //
  // The default resolves the reference and hashes the value, so it reads all the data. Override it
  // if the storage knows a checksum, or can tell that nothing has changed since the last call.
  virtual absl::StatusOr<Digest> Identify(const Computation::Data& reference,
                                          const std::optional<Type>& type,
                                          const CancelToken& cancel) const;
};

}  // namespace muster
