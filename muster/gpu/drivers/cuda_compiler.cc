#include "muster/gpu/drivers/cuda_compiler.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "muster/base/status.h"

namespace muster::gpu {

absl::StatusOr<std::unique_ptr<CudaCompiler>> CudaCompiler::Make(
    const Nvrtc& nvrtc, int capability, std::filesystem::path cache_folder) {
  int major = 0;
  int minor = 0;
  int count = 0;
  MUSTER_RETURN_IF_ERROR(nvrtc.Check(nvrtc.nvrtcVersion(&major, &minor), "give its version"));
  MUSTER_RETURN_IF_ERROR(nvrtc.Check(nvrtc.nvrtcGetNumSupportedArchs(&count), "count its targets"));
  std::vector<int> known(count);  // In ascending order.
  MUSTER_RETURN_IF_ERROR(
      nvrtc.Check(nvrtc.nvrtcGetSupportedArchs(known.data()), "list its targets"));
  std::erase_if(known, [&](int target) { return target > capability; });
  if (known.empty()) {
    return NotFound("NVRTC ", major, ".", minor, " cannot compile for a GPU as old as sm_",
                    capability);
  }
  std::unique_ptr<CudaCompiler> compiler(new CudaCompiler(nvrtc, std::move(cache_folder)));
  compiler->architecture_ = Concat(known.back() == capability ? "sm_" : "compute_", known.back());
  compiler->version_ = Concat("NVRTC ", major, ".", minor, " for ", compiler->architecture_);
  return compiler;
}

absl::StatusOr<std::string> CudaCompiler::Compile(const std::string& text) {
  // As on the CPU, no multiplication is fused with an addition, and subnormal numbers are zero.
  // Division and the square root are correctly rounded by default.
  const std::string target = "--gpu-architecture=" + architecture_;
  const std::array options = {target.c_str(), "--fmad=false", "--ftz=true", "--disable-warnings"};
  const Digest key =
      Digester().AddText(version_).AddText(Join(options, " ")).AddText(text).Finish();
  if (std::optional<std::string> cached = cache_.Find(key)) return *std::move(cached);

  nvrtcProgram program = nullptr;
  MUSTER_RETURN_IF_ERROR(nvrtc_.Check(
      nvrtc_.nvrtcCreateProgram(&program, text.c_str(), "kernel.cu", 0, nullptr, nullptr),
      "read a kernel"));
  const absl::Cleanup destroy = [&] { nvrtc_.nvrtcDestroyProgram(&program); };
  const auto fetch = [&](auto get_size, auto get_bytes) -> absl::StatusOr<std::string> {
    size_t size = 0;
    MUSTER_RETURN_IF_ERROR(nvrtc_.Check(get_size(program, &size), "measure its result"));
    std::string bytes(size, '\0');
    MUSTER_RETURN_IF_ERROR(nvrtc_.Check(get_bytes(program, bytes.data()), "give its result"));
    return bytes;
  };

  const nvrtcResult result = nvrtc_.nvrtcCompileProgram(program, options.size(), options.data());
  if (result != NVRTC_SUCCESS) {
    const auto log = fetch(nvrtc_.nvrtcGetProgramLogSize, nvrtc_.nvrtcGetProgramLog);
    return Annotate(nvrtc_.Check(result, "compile a kernel"), Quote(log.value_or("").c_str()));
  }
  MUSTER_ASSIGN_OR_RETURN(std::string image,
                          architecture_.starts_with("sm_")
                              ? fetch(nvrtc_.nvrtcGetCUBINSize, nvrtc_.nvrtcGetCUBIN)
                              : fetch(nvrtc_.nvrtcGetPTXSize, nvrtc_.nvrtcGetPTX));
  cache_.Store(key, image);
  return image;
}

}  // namespace muster::gpu
