// NVIDIA's own compiler on our kernels. It needs the CUDA toolkit, but no GPU.
#include <cstdlib>

#include "muster/base/scheduler.h"
#include "muster/base/support/files/file_system.h"
#include "muster/base/text.h"
#include "muster/gpu/compiler/language.h"
#include "muster/gpu/drivers/cuda_compiler.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status.h"

namespace muster::gpu {
namespace {

using testing::Must;

std::unique_ptr<CudaCompiler> CompilerFor(int capability, const std::filesystem::path& cache) {
  return Must(CudaCompiler::Make(Must(LoadNvrtc(MUSTER_CUDA_MAJOR)), capability, cache));
}

TEST_CASE("NVRTC compiles every kernel that the other tests generated") {
  const char* const folder = std::getenv("MUSTER_KEEP_KERNELS");
  REQUIRE(folder != nullptr);
  const auto paths = Must(internal::ListFolder(folder));
  REQUIRE(!paths.empty());
  const auto compiler = CompilerFor(GENERATE(80, 90), KernelCache::DefaultFolder());
  std::vector<absl::StatusOr<std::string>> images(paths.size());
  Scheduler::Default()->ParallelFor(std::ssize(paths), [&](int64_t i) {
    images[i] = internal::ReadWholeFile(paths[i]);
    if (images[i].ok()) images[i] = compiler->Compile(*images[i]);
  });
  for (size_t i = 0; i < paths.size(); ++i) {
    CAPTURE(paths[i], compiler->version());
    CHECK(Must(images[i]).starts_with("\177ELF"));
  }
}

TEST_CASE("NVRTC gives PTX for a GPU that is newer than it, and refuses one that is older") {
  const std::string text = std::string(kPrelude) + "KERNEL(256) void run(int* x) { *x = THREAD; }";
  CHECK_THAT(Must(CompilerFor(990, "")->Compile(text)), Catch::Contains(".entry run"));
  CHECK_ERROR(CudaCompiler::Make(Must(LoadNvrtc(MUSTER_CUDA_MAJOR)), 20, ""), kNotFound, "sm_20");
  CHECK_ERROR(CompilerFor(90, "")->Compile("__device__ int x = unknown;"), kInternal, "unknown");
}

TEST_CASE("A second compiler finds a kernel on disk, unless it is for another GPU") {
  const testing::ScratchFolder folder;
  const std::string text = std::string(kPrelude) + "KERNEL(256) void run() {}";
  const std::string image = Must(CompilerFor(90, folder.path())->Compile(text));

  Nvrtc broken = Must(LoadNvrtc(MUSTER_CUDA_MAJOR));
  broken.nvrtcCompileProgram = [](nvrtcProgram, int, const char* const*) { return nvrtcResult{6}; };
  CHECK(Must(Must(CudaCompiler::Make(broken, 90, folder.path()))->Compile(text)) == image);
  CHECK(!Must(CudaCompiler::Make(broken, 80, folder.path()))->Compile(text).ok());
}

TEST_CASE("The toolkit's cuBLAS has each function that we call") {
  Must(LoadCublas(MUSTER_CUDA_MAJOR));
  CHECK_ERROR(LoadCublas(11), kNotFound, "12 or later");
}

TEST_CASE("NVRTC is found where its wheel puts it") {
  using Layout = std::pair<int, std::string>;
  const auto [major, folder] = GENERATE(Layout{12, "cuda_nvrtc"}, Layout{13, "cu13"});
  const testing::ScratchFolder environment;
  const std::string libraries =
      environment / ("lib/python3.12/site-packages/nvidia/" + folder + "/lib");
  Must(internal::MakeFolder(libraries));
  std::filesystem::create_symlink(std::filesystem::absolute("libmock_cuda.so"),
                                  Concat(libraries, "/libnvrtc.so.", major));
  setenv("VIRTUAL_ENV", environment.path().c_str(), /*replace=*/1);
  const Nvrtc found = Must(LoadNvrtc(major));
  unsetenv("VIRTUAL_ENV");
  CHECK(Must(CudaCompiler::Make(found, 90, ""))->version() == "NVRTC 0.0 for sm_90");
}

}  // namespace
}  // namespace muster::gpu
