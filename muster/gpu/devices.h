// Finding and opening GPUs. To use one, put it in EngineOptions::device.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace muster {

class Accelerator;

struct DeviceDescription {
  std::string name;   // As in "cuda:0" or "opencl:1".
  std::string model;  // As in "NVIDIA H100 PCIe".
  size_t memory_bytes = 0;
};

struct DeviceList {
  std::vector<DeviceDescription> devices;  // CUDA's come first.
  std::vector<std::string> problems;       // Why CUDA, or OpenCL, could not be asked.
};

// Loads the libraries of CUDA and OpenCL, where they are installed.
DeviceList ListDevices();

struct GpuOptions {
  // To what a product may round its float32 operands: "float32", which is not at all, "tf32" or
  // "bfloat16". Sums are always float32.
  std::string precision = "float32";

  // The most memory to take on the device, in bytes. 0 is three quarters of what it has.
  size_t memory_budget = 0;

  // Whether a step that the device cannot run goes to the CPU. If not, it is an error.
  bool allow_cpu = false;
};

// The name is "cuda" or "opencl", with ":N" for another device than the first. "cpu" gives null.
// Fails with NOT_FOUND, listing the devices that there are, if that one is absent. The result is
// safe on any thread, and each call gives one with a budget of its own.
absl::StatusOr<std::shared_ptr<Accelerator>> OpenDevice(std::string_view name,
                                                        const GpuOptions& options = {});

}  // namespace muster
