// Settings of the engine that runs graphs.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

namespace muster {

class Accelerator;
class OpTable;
class Scheduler;

struct EngineOptions {
  // Null means StandardOps().
  std::shared_ptr<const OpTable> ops;

  // The threads that work is spread over. Null means Scheduler::Default().
  std::shared_ptr<Scheduler> scheduler;

  // Graphs read files only under this folder. If it is empty, they read none.
  std::string data_root;

  // The memory kept for compiled graphs. One that is dropped is compiled again when next called.
  size_t plan_cache_bytes = size_t{256} << 20;

  // The GPU that runs loops over datasets, and ops on large tensors, from OpenDevice in
  // muster/gpu/devices.h. Null means that the CPU runs everything. Engines may share one.
  std::shared_ptr<Accelerator> device;
};

}  // namespace muster
