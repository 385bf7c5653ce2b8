// Kernel text to what CUDA loads, through NVRTC and the cache on disk. It needs no GPU.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "muster/gpu/drivers/cuda_api.h"
#include "muster/gpu/drivers/kernel_cache.h"

namespace muster::gpu {

// Safe on any thread.
class CudaCompiler {
 public:
  // `capability` is the GPU's, such as 90 for an H100. Fails with NOT_FOUND if the GPU is older
  // than any that this NVRTC knows.
  static absl::StatusOr<std::unique_ptr<CudaCompiler>> Make(const Nvrtc& nvrtc, int capability,
                                                            std::filesystem::path cache_folder);

  // As in "NVRTC 13.0 for sm_90".
  const std::string& version() const { return version_; }

  // Machine code. For a GPU that NVRTC does not know it is PTX, which the driver compiles further.
  absl::StatusOr<std::string> Compile(const std::string& text);

 private:
  CudaCompiler(const Nvrtc& nvrtc, std::filesystem::path cache_folder)
      : nvrtc_(nvrtc), cache_(std::move(cache_folder)) {}

  const Nvrtc nvrtc_;
  KernelCache cache_;
  std::string architecture_;
  std::string version_;
};

}  // namespace muster::gpu
