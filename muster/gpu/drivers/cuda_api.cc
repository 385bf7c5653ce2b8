#include "muster/gpu/drivers/cuda_api.h"

#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "muster/base/status.h"
#include "muster/base/support/files/file_system.h"
#include "muster/gpu/drivers/library.h"

namespace muster::gpu {
namespace {

namespace fs = std::filesystem;

constexpr int kOldestMajorVersion = 12;

absl::Status Failure(bool no_room, std::string_view library, std::string_view action,
                     const char* reason) {
  return Error(no_room ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
               library, " could not ", action, ": ", reason != nullptr ? reason : "unknown error");
}

// The file that holds this code: the Python module, or the program.
fs::path OwnFile() {
  Dl_info info{};
  const bool in_module = dladdr(reinterpret_cast<void*>(&OwnFile), &info) != 0 &&
                         std::string_view(info.dli_fname).ends_with(".so");
  std::error_code ignored;
  return fs::canonical(in_module ? info.dli_fname : "/proc/self/exe", ignored);
}

// The site-packages that may hold NVIDIA's wheels. Only one that Muster itself is installed in, or
// that the user has activated, is trusted with code.
std::vector<fs::path> PackageFolders() {
  std::vector<fs::path> folders;
  fs::path package = OwnFile().parent_path();
  if (package.filename() == "_native") package = package.parent_path();
  if (package.filename() == "muster") folders.push_back(package.parent_path());
  if (const char* const environment = std::getenv("VIRTUAL_ENV");
      environment && *environment == '/') {
    for (const fs::path& python :
         internal::ListFolder(fs::path(environment) / "lib").value_or(std::vector<fs::path>())) {
      folders.push_back(python / "site-packages");
    }
  }
  return folders;
}

// The wheels for CUDA 12 each have a folder of their own, and later ones share one.
absl::StatusOr<Library> OpenToolkitLibrary(std::string_view name, std::string_view wheel,
                                           int major_version) {
  const std::vector<fs::path> packages = PackageFolders();
  std::vector<std::string> candidates;
  for (int version = major_version; version >= kOldestMajorVersion; --version) {
    const std::string file = Concat("lib", name, ".so.", version);
    const std::string folder = version == 12 ? std::string(wheel) : Concat("cu", version);
    // Wheels come first. PyTorch, if it is imported later, gets whichever library has this name.
    for (const fs::path& root : packages) {
      const fs::path path = root / "nvidia" / folder / "lib" / file;
      std::error_code ignored;
      if (fs::exists(path, ignored)) candidates.push_back(path);
    }
    candidates.push_back(file);
    candidates.push_back("/usr/local/cuda/lib64/" + file);
  }
  if (candidates.empty()) {
    return NotFound("NVIDIA's driver is for CUDA ", major_version, ", but ", kOldestMajorVersion,
                    " or later is needed");
  }
  absl::StatusOr<Library> library = Library::Open(candidates);
  return library.ok()
             ? library
             : Annotate(library.status(), "install the CUDA toolkit, or a PyTorch for CUDA ",
                        major_version, " beside Muster");
}

#define MUSTER_BIND(name, ...) library.Bind(#name, api.name);

absl::StatusOr<Cuda> StartCuda() {
  MUSTER_ASSIGN_OR_RETURN(Library library,
                          Library::Open(std::array<std::string, 1>{"libcuda.so.1"}));
  Cuda api;
  MUSTER_CUDA_FUNCTIONS(MUSTER_BIND)
  MUSTER_RETURN_IF_ERROR(library.status());
  const absl::Status started = api.Check(api.cuInit(0), "start");
  if (!started.ok()) return NotFound(started.message());
  return api;
}

}  // namespace

absl::Status Cuda::Check(CUresult result, std::string_view action) const {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const char* reason = nullptr;
  cuGetErrorString(result, &reason);
  return Failure(result == CUDA_ERROR_OUT_OF_MEMORY, "CUDA", action, reason);
}

absl::Status Nvrtc::Check(nvrtcResult result, std::string_view action) const {
  if (result == NVRTC_SUCCESS) return absl::OkStatus();
  return Failure(false, "NVRTC", action, nvrtcGetErrorString(result));
}

absl::Status Cublas::Check(cublasStatus_t result, std::string_view action) const {
  if (result == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return Failure(result == CUBLAS_STATUS_ALLOC_FAILED, "cuBLAS", action,
                 cublasGetStatusString(result));
}

const absl::StatusOr<Cuda>& LoadCuda() {
  static const auto* const loaded = new absl::StatusOr<Cuda>(StartCuda());
  return *loaded;
}

absl::StatusOr<Nvrtc> LoadNvrtc(int major_version) {
  MUSTER_ASSIGN_OR_RETURN(Library library,
                          OpenToolkitLibrary("nvrtc", "cuda_nvrtc", major_version));
  Nvrtc api;
  MUSTER_NVRTC_FUNCTIONS(MUSTER_BIND)
  MUSTER_RETURN_IF_ERROR(library.status());
  return api;
}

absl::StatusOr<Cublas> LoadCublas(int major_version) {
  MUSTER_ASSIGN_OR_RETURN(Library library, OpenToolkitLibrary("cublas", "cublas", major_version));
  Cublas api;
  MUSTER_CUBLAS_FUNCTIONS(MUSTER_BIND)
  MUSTER_RETURN_IF_ERROR(library.status());
  return api;
}

#undef MUSTER_BIND

}  // namespace muster::gpu
