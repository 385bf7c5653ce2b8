// Where computations run: in this process, on a pool that it coordinates, or on another's worker.
#pragma once

#include <nanobind/nanobind.h>
#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "arrays.h"
#include "muster/executors/context.h"
#include "muster/executors/pool.h"
#include "muster/gpu/devices.h"
#include "muster/service/remote.h"

namespace muster::python {

class RemoteWorker;

struct RuntimeOptions {
  // With neither, clients run in this process. With an address, only `remote` plays a part.
  std::vector<std::string> workers;
  std::string address;

  RemoteOptions remote;
  LocalOptions local;
  FaultOptions faults;
  std::optional<uint64_t> seed;

  std::shared_ptr<ExecutorFactory> factory;  // If not null, it runs everything.
};

// Bound as `_core.Runtime`, which `muster.Runtime` wraps. Its methods need the GIL, and raise.
class Runtime {
 public:
  explicit Runtime(RuntimeOptions options);

  // `local.engine` has the scheduler, the data root, and the op that calls Python functions.
  const RuntimeOptions& options() const { return options_; }

  // Its stacks: local, pooled or remote. The pointer may be dropped with or without the GIL.
  const std::shared_ptr<ExecutorFactory>& factory() const { return factory_; }

  // Other stacks on the same threads and workers, for a caller that changes a copy of options(),
  // say to resolve data in its own way.
  static std::shared_ptr<ExecutorFactory> MakeFactory(const RuntimeOptions& options);

  // Cancelled when the runtime is closed. Pass it to Await or RunInterruptibly.
  const CancelToken& closed() const { return closing_.token(); }
  void Close() const;

  // Raises RuntimeError if the runtime is closed, or if this process is a fork of its own.
  void CheckUsable() const;

  // Raises unless the worker at the address, if there is one, answers.
  void Connect() const;

  // Waits as Await does. `cancel` also stops it.
  Value Invoke(const Computation& computation, std::optional<Value> argument, int64_t num_clients,
               const CancelToken& cancel = {}) const;

  // Invoke, from a Python call's arguments to its result.
  nb::object Call(const Computation& computation, const nb::tuple& arguments, const nb::dict& named,
                  int64_t default_num_clients = 0, ArrayForm form = ArrayForm::kNumPy) const;

 private:
  RuntimeOptions options_;
  std::shared_ptr<ExecutorFactory> factory_;
  Context context_;
  std::shared_ptr<RemoteWorker> remote_;  // If there is an address, it takes the context's place.
  CancelSource closing_;
  pid_t process_;
};

// The runtime inside a `muster.Runtime`; for None, the default one, which runs in this process.
// Raises as CheckUsable does. Drop the pointer with or without the GIL.
std::shared_ptr<const Runtime> RuntimeOf(nb::handle runtime);

// From a `muster.Tls`, or None.
std::optional<TlsOptions> ToTlsOptions(nb::handle tls);

// As OpenDevice. Drop the pointer with or without the GIL.
std::shared_ptr<Accelerator> ToDevice(const std::string& name, const GpuOptions& options);

// From a str, bytes or an os.PathLike. None gives the empty path.
std::string ToPath(nb::handle path);

}  // namespace muster::python
