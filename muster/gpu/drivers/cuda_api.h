// The parts of NVIDIA's driver API, NVRTC and cuBLAS that we use, from CUDA 12 on.
//
// They are declared here so that the build needs no toolkit. With MUSTER_CUDA_HEADERS, the types
// come from NVIDIA's headers instead, and each constant and function is checked against those.
#pragma once

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "absl/status/statusor.h"

// clang-format off
#define MUSTER_CUDA_CONSTANTS(X)                                          \
  X(CUresult, CUDA_SUCCESS, 0)                                            \
  X(CUresult, CUDA_ERROR_OUT_OF_MEMORY, 2)                                \
  X(CUdevice_attribute, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
  X(CUdevice_attribute, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
  X(CUstream_flags, CU_STREAM_NON_BLOCKING, 1)                            \
  X(CUstreamCaptureMode, CU_STREAM_CAPTURE_MODE_RELAXED, 2)               \
  X(nvrtcResult, NVRTC_SUCCESS, 0)                                        \
  X(cublasStatus_t, CUBLAS_STATUS_SUCCESS, 0)                             \
  X(cublasStatus_t, CUBLAS_STATUS_ALLOC_FAILED, 3)                        \
  X(cublasOperation_t, CUBLAS_OP_N, 0)                                    \
  X(cublasOperation_t, CUBLAS_OP_T, 1)                                    \
  X(cublasComputeType_t, CUBLAS_COMPUTE_32F, 68)                          \
  X(cublasComputeType_t, CUBLAS_COMPUTE_32F_FAST_16BF, 75)                \
  X(cublasComputeType_t, CUBLAS_COMPUTE_32F_FAST_TF32, 77)                \
  X(cublasGemmAlgo_t, CUBLAS_GEMM_DEFAULT, -1)                            \
  X(cudaDataType, CUDA_R_32F, 0)

// A name that ends in _v2 is what NVIDIA's headers turn the documented name into.
#define MUSTER_CUDA_FUNCTIONS(X)                                                        \
  X(cuInit, CUresult(unsigned))                                                         \
  X(cuDriverGetVersion, CUresult(int*))                                                 \
  X(cuGetErrorString, CUresult(CUresult, const char**))                                 \
  X(cuDeviceGetCount, CUresult(int*))                                                   \
  X(cuDeviceGet, CUresult(CUdevice*, int))                                              \
  X(cuDeviceGetName, CUresult(char*, int, CUdevice))                                    \
  X(cuDeviceGetAttribute, CUresult(int*, CUdevice_attribute, CUdevice))                 \
  X(cuDeviceTotalMem_v2, CUresult(size_t*, CUdevice))                                   \
  X(cuDevicePrimaryCtxRetain, CUresult(CUcontext*, CUdevice))                           \
  X(cuDevicePrimaryCtxRelease_v2, CUresult(CUdevice))                                   \
  X(cuCtxPushCurrent_v2, CUresult(CUcontext))                                           \
  X(cuCtxPopCurrent_v2, CUresult(CUcontext*))                                           \
  X(cuStreamCreate, CUresult(CUstream*, unsigned))                                      \
  X(cuStreamDestroy_v2, CUresult(CUstream))                                             \
  X(cuStreamSynchronize, CUresult(CUstream))                                            \
  X(cuMemAlloc_v2, CUresult(CUdeviceptr*, size_t))                                      \
  X(cuMemFree_v2, CUresult(CUdeviceptr))                                                \
  X(cuMemAllocHost_v2, CUresult(void**, size_t))                                        \
  X(cuMemFreeHost, CUresult(void*))                                                     \
  X(cuMemcpyHtoDAsync_v2, CUresult(CUdeviceptr, const void*, size_t, CUstream))         \
  X(cuMemcpyDtoHAsync_v2, CUresult(void*, CUdeviceptr, size_t, CUstream))               \
  X(cuMemcpyDtoDAsync_v2, CUresult(CUdeviceptr, CUdeviceptr, size_t, CUstream))         \
  X(cuModuleLoadData, CUresult(CUmodule*, const void*))                                 \
  X(cuModuleUnload, CUresult(CUmodule))                                                 \
  X(cuModuleGetFunction, CUresult(CUfunction*, CUmodule, const char*))                  \
  X(cuLaunchKernel, CUresult(CUfunction, unsigned, unsigned, unsigned, unsigned,        \
                             unsigned, unsigned, unsigned, CUstream, void**, void**))   \
  X(cuStreamBeginCapture_v2, CUresult(CUstream, CUstreamCaptureMode))                   \
  X(cuStreamEndCapture, CUresult(CUstream, CUgraph*))                                   \
  X(cuGraphInstantiateWithFlags, CUresult(CUgraphExec*, CUgraph, unsigned long long))   \
  X(cuGraphLaunch, CUresult(CUgraphExec, CUstream))                                     \
  X(cuGraphDestroy, CUresult(CUgraph))                                                  \
  X(cuGraphExecDestroy, CUresult(CUgraphExec))

#define MUSTER_NVRTC_FUNCTIONS(X)                                                       \
  X(nvrtcVersion, nvrtcResult(int*, int*))                                              \
  X(nvrtcGetErrorString, const char*(nvrtcResult))                                      \
  X(nvrtcGetNumSupportedArchs, nvrtcResult(int*))                                       \
  X(nvrtcGetSupportedArchs, nvrtcResult(int*))                                          \
  X(nvrtcCreateProgram, nvrtcResult(nvrtcProgram*, const char*, const char*, int,       \
                                    const char* const*, const char* const*))            \
  X(nvrtcDestroyProgram, nvrtcResult(nvrtcProgram*))                                    \
  X(nvrtcCompileProgram, nvrtcResult(nvrtcProgram, int, const char* const*))            \
  X(nvrtcGetProgramLogSize, nvrtcResult(nvrtcProgram, size_t*))                         \
  X(nvrtcGetProgramLog, nvrtcResult(nvrtcProgram, char*))                               \
  X(nvrtcGetCUBINSize, nvrtcResult(nvrtcProgram, size_t*))                              \
  X(nvrtcGetCUBIN, nvrtcResult(nvrtcProgram, char*))                                    \
  X(nvrtcGetPTXSize, nvrtcResult(nvrtcProgram, size_t*))                                \
  X(nvrtcGetPTX, nvrtcResult(nvrtcProgram, char*))

#define MUSTER_CUBLAS_FUNCTIONS(X)                                                      \
  X(cublasCreate_v2, cublasStatus_t(cublasHandle_t*))                                   \
  X(cublasDestroy_v2, cublasStatus_t(cublasHandle_t))                                   \
  X(cublasGetVersion_v2, cublasStatus_t(cublasHandle_t, int*))                          \
  X(cublasGetStatusString, const char*(cublasStatus_t))                                 \
  X(cublasSetStream_v2, cublasStatus_t(cublasHandle_t, CUstream))                       \
  X(cublasSetWorkspace_v2, cublasStatus_t(cublasHandle_t, void*, size_t))               \
  X(cublasGemmStridedBatchedEx,                                                         \
    cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, \
                   const void*, const void*, cudaDataType, int, long long,              \
                   const void*, cudaDataType, int, long long,                           \
                   const void*, void*, cudaDataType, int, long long,                    \
                   int, cublasComputeType_t, cublasGemmAlgo_t))
// clang-format on

#ifdef MUSTER_CUDA_HEADERS

#include <cuda.h>
#include <nvrtc.h>

#include <cublas_v2.h>

#define MUSTER_CHECK(type, name, value)                                                \
  static_assert(std::is_same_v<decltype(name), type> && sizeof(type) == sizeof(int) && \
                name == value);
MUSTER_CUDA_CONSTANTS(MUSTER_CHECK)
#undef MUSTER_CHECK

#define MUSTER_CHECK(name, ...) \
  static_assert(requires { static_cast<std::add_pointer_t<__VA_ARGS__>>(&name); });
MUSTER_CUDA_FUNCTIONS(MUSTER_CHECK)
MUSTER_NVRTC_FUNCTIONS(MUSTER_CHECK)
MUSTER_CUBLAS_FUNCTIONS(MUSTER_CHECK)
#undef MUSTER_CHECK

static_assert(std::is_same_v<CUdevice, int> && std::is_same_v<CUdeviceptr, unsigned long long>);

#else

namespace muster::gpu {

using CUdevice = int;
using CUdeviceptr = unsigned long long;
using CUcontext = struct CUctx_st*;
using CUstream = struct CUstream_st*;
using CUmodule = struct CUmod_st*;
using CUfunction = struct CUfunc_st*;
using CUgraph = struct CUgraph_st*;
using CUgraphExec = struct CUgraphExec_st*;
using nvrtcProgram = struct nvrtcProgram_st*;
using cublasHandle_t = struct cublasContext*;

#define MUSTER_DECLARE(type, name, value) \
  enum type : int;                        \
  inline constexpr type name{value};
MUSTER_CUDA_CONSTANTS(MUSTER_DECLARE)
#undef MUSTER_DECLARE

}  // namespace muster::gpu

#endif

namespace muster::gpu {

#define MUSTER_DECLARE(name, ...) std::add_pointer_t<__VA_ARGS__> name = nullptr;

// Each Check gives RESOURCE_EXHAUSTED for a lack of memory, and otherwise INTERNAL.
struct Cuda {
  absl::Status Check(CUresult result, std::string_view action) const;
  MUSTER_CUDA_FUNCTIONS(MUSTER_DECLARE)
};

struct Nvrtc {
  absl::Status Check(nvrtcResult result, std::string_view action) const;
  MUSTER_NVRTC_FUNCTIONS(MUSTER_DECLARE)
};

struct Cublas {
  absl::Status Check(cublasStatus_t result, std::string_view action) const;
  MUSTER_CUBLAS_FUNCTIONS(MUSTER_DECLARE)
};

#undef MUSTER_DECLARE

// The driver, initialised. It comes with the GPU's kernel module. Fails with NOT_FOUND.
const absl::StatusOr<Cuda>& LoadCuda();

// The newest that a driver for this major version of CUDA can run. They are looked for in NVIDIA's
// wheels beside Muster's or in $VIRTUAL_ENV, then where the loader looks, and then in
// /usr/local/cuda. Fail with NOT_FOUND.
absl::StatusOr<Nvrtc> LoadNvrtc(int major_version);
absl::StatusOr<Cublas> LoadCublas(int major_version);

}  // namespace muster::gpu
