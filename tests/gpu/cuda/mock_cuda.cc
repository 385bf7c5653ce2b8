// Stands in for NVIDIA's driver, NVRTC and cuBLAS, so that our calls of them can run without a GPU.
// Kernels run on PoCL, whose memory is the host's, and products in a plain loop. It stops the
// program if a call breaks one of the rules in NVIDIA's documentation that we rely on.
//
// Work on the stream is put off until the stream is waited for, so a missing wait shows.
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "muster/gpu/drivers/cuda_api.h"

#define EXPECT(...)                                                    \
  if (!(__VA_ARGS__)) {                                                \
    std::fprintf(stderr, "%s: expected %s\n", __func__, #__VA_ARGS__); \
    std::abort();                                                      \
  }

namespace muster::gpu {

using Work = std::vector<std::function<void()>>;

struct CUstream_st {
  Work queued;
  std::optional<Work> captured;
  int captures = 0;
};
struct CUgraph_st {
  Work work;
};
struct CUgraphExec_st {
  Work work;
};
struct CUfunc_st {
  cl_kernel kernel;
  cl_uint parameters;
};
struct CUmod_st {
  CUfunc_st function;
};
struct nvrtcProgram_st {
  std::string text;
};
struct cublasContext {
  CUstream stream = nullptr;
  bool has_workspace = false;
};

namespace {

constexpr size_t kMemoryBytes = size_t{4} << 30;

struct Machine {
  Machine() {
    cl_platform_id platform = nullptr;
    EXPECT(clGetPlatformIDs(1, &platform, nullptr) == CL_SUCCESS);
    EXPECT(clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, nullptr) == CL_SUCCESS);
    context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
    queue = clCreateCommandQueueWithProperties(context, device, nullptr, nullptr);
  }

  cl_device_id device = nullptr;
  cl_context context;
  cl_command_queue queue;
  std::mutex mutex;
  std::map<const char*, size_t, std::greater<>> allocations;
};

Machine& TheMachine() {
  static auto* const machine = new Machine();
  return *machine;
}

thread_local int current_contexts = 0;

char* Pointer(CUdeviceptr address) { return reinterpret_cast<char*>(address); }

// The start of the allocation that holds all these bytes.
const char* AllocationOf(const void* first, size_t bytes) {
  const std::lock_guard lock(TheMachine().mutex);
  const auto* const start = static_cast<const char*>(first);
  const auto found = TheMachine().allocations.lower_bound(start);
  EXPECT(found != TheMachine().allocations.end() && start + bytes <= found->first + found->second);
  return found->first;
}

CUresult Queue(CUstream stream, std::function<void()> work) {
  EXPECT(current_contexts > 0);
  (stream->captured ? *stream->captured : stream->queued).push_back(std::move(work));
  return CUDA_SUCCESS;
}

CUresult QueueCopy(void* to, const void* from, size_t bytes, const void* on_device,
                   CUstream stream) {
  return Queue(stream, [=] {
    AllocationOf(on_device, bytes);
    std::memcpy(to, from, bytes);
  });
}

template <typename Result = CUresult, typename T, typename U>
Result Give(T* place, U value) {
  *place = value;
  return Result{0};
}

template <typename T>
CUresult Destroy(T* object) {
  EXPECT(current_contexts > 0);
  delete object;
  return CUDA_SUCCESS;
}

}  // namespace

// clang-format off
extern "C" {

// So that a definition below which differs from the driver's declaration does not compile.
#define DECLARE(name, ...) std::type_identity_t<__VA_ARGS__> name;
MUSTER_CUDA_FUNCTIONS(DECLARE)
MUSTER_NVRTC_FUNCTIONS(DECLARE)
MUSTER_CUBLAS_FUNCTIONS(DECLARE)

CUresult cuInit(unsigned flags) { EXPECT(flags == 0); return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return Give(version, 12080); }
CUresult cuGetErrorString(CUresult, const char** text) { return Give(text, "the mock refuses"); }
CUresult cuDeviceGetCount(int* count) { return Give(count, 1); }
CUresult cuDeviceGet(CUdevice* device, int index) { return index == 0 ? Give(device, 0) : CUresult{101}; }
CUresult cuDeviceGetName(char* name, int size, CUdevice) { std::snprintf(name, size, "Mock"); return CUDA_SUCCESS; }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute key, CUdevice) {
  return Give(value, key == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0);
}
CUresult cuDeviceTotalMem_v2(size_t* bytes, CUdevice) { return Give(bytes, kMemoryBytes); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return Give(context, reinterpret_cast<CUcontext>(&TheMachine())); }
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice) { EXPECT(current_contexts == 0); return CUDA_SUCCESS; }
CUresult cuCtxPushCurrent_v2(CUcontext) { ++current_contexts; return CUDA_SUCCESS; }
CUresult cuCtxPopCurrent_v2(CUcontext*) { EXPECT(current_contexts-- > 0); return CUDA_SUCCESS; }
CUresult cuStreamCreate(CUstream* stream, unsigned) { return Give(stream, new CUstream_st()); }
CUresult cuStreamDestroy_v2(CUstream stream) { return Destroy(stream); }
CUresult cuMemAllocHost_v2(void** memory, size_t bytes) { return Give(memory, std::malloc(bytes)); }
CUresult cuMemFreeHost(void* memory) { std::free(memory); return CUDA_SUCCESS; }
CUresult cuModuleUnload(CUmodule module) { clReleaseKernel(module->function.kernel); return Destroy(module); }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char*) { return Give(function, &module->function); }
CUresult cuGraphDestroy(CUgraph graph) { return Destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return Destroy(graph); }

nvrtcResult nvrtcVersion(int* major, int* minor) { *major = 0; return Give<nvrtcResult>(minor, 0); }
const char* nvrtcGetErrorString(nvrtcResult) { return "the mock refuses"; }
nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return Give<nvrtcResult>(count, 1); }
nvrtcResult nvrtcGetSupportedArchs(int* targets) { return Give<nvrtcResult>(targets, 90); }
nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* text, const char*, int, const char* const*, const char* const*) {
  return Give<nvrtcResult>(program, new nvrtcProgram_st{text});
}
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) { delete *program; return NVRTC_SUCCESS; }
nvrtcResult nvrtcCompileProgram(nvrtcProgram, int, const char* const*) { return NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) { return Give<nvrtcResult>(size, program->text.size()); }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* image) { std::ranges::copy(program->text, image); return NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram, size_t*) { std::abort(); }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram, char*) { std::abort(); }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram, size_t*) { std::abort(); }
nvrtcResult nvrtcGetPTX(nvrtcProgram, char*) { std::abort(); }

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) { EXPECT(current_contexts > 0); return Give<cublasStatus_t>(handle, new cublasContext()); }
cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) { Destroy(handle); return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasGetVersion_v2(cublasHandle_t, int* version) { return Give<cublasStatus_t>(version, 0); }
const char* cublasGetStatusString(cublasStatus_t) { return "the mock refuses"; }
cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, CUstream stream) { return Give<cublasStatus_t>(handle, cublasContext{stream}); }
cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void*, size_t) { return Give<cublasStatus_t>(&handle->has_workspace, true); }
// clang-format on

CUresult cuStreamSynchronize(CUstream stream) {
  EXPECT(current_contexts > 0 && !stream->captured);
  for (const auto& work : std::exchange(stream->queued, {})) work();
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t bytes) {
  EXPECT(current_contexts > 0 && bytes > 0);
  if (bytes > kMemoryBytes) return CUDA_ERROR_OUT_OF_MEMORY;
  const std::lock_guard lock(TheMachine().mutex);
  void* const memory = clSVMAlloc(TheMachine().context, CL_MEM_READ_WRITE, bytes, 0);
  TheMachine().allocations[static_cast<char*>(memory)] = bytes;
  return Give(address, reinterpret_cast<CUdeviceptr>(memory));
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  const std::lock_guard lock(TheMachine().mutex);
  EXPECT(current_contexts > 0 && TheMachine().allocations.erase(Pointer(address)) == 1);
  clSVMFree(TheMachine().context, Pointer(address));
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return QueueCopy(Pointer(to), from, bytes, Pointer(to), stream);
}

CUresult cuMemcpyDtoHAsync_v2(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return QueueCopy(to, Pointer(from), bytes, Pointer(from), stream);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  AllocationOf(Pointer(from), bytes);
  return QueueCopy(Pointer(to), Pointer(from), bytes, Pointer(to), stream);
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  EXPECT(current_contexts > 0);
  const auto* text = static_cast<const char*>(image);
  cl_program program = clCreateProgramWithSource(TheMachine().context, 1, &text, nullptr, nullptr);
  // The OpenCL driver's options, so that PoCL finds the kernel in its cache.
  EXPECT(clBuildProgram(program, 0, nullptr, "-w -cl-denorms-are-zero", nullptr, nullptr) ==
         CL_SUCCESS);
  CUfunc_st function{clCreateKernel(program, "run", nullptr)};
  clReleaseProgram(program);
  clGetKernelInfo(function.kernel, CL_KERNEL_NUM_ARGS, sizeof(cl_uint), &function.parameters,
                  nullptr);
  return Give(module, new CUmod_st{function});
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads,
                        unsigned threads_y, unsigned threads_z, unsigned, CUstream stream,
                        void** parameters, void** extra) {
  EXPECT(x > 0 && y > 0 && y <= 65535 && z == 1 && threads <= 1024 && threads_y * threads_z == 1 &&
         !extra);
  std::vector<std::pair<char*, int64_t>> arguments;
  for (cl_uint i = 0; i < function->parameters; i += 2) {
    arguments.emplace_back(Pointer(*static_cast<CUdeviceptr*>(parameters[i])),
                           *static_cast<int64_t*>(parameters[i + 1]));
  }
  return Queue(stream, [=] {
    for (cl_uint i = 0; i < arguments.size(); ++i) {
      const char* const start = AllocationOf(arguments[i].first, 1);
      const cl_long offset = arguments[i].first - start + arguments[i].second;
      EXPECT(clSetKernelArgSVMPointer(function->kernel, 2 * i, start) == CL_SUCCESS);
      EXPECT(clSetKernelArg(function->kernel, 2 * i + 1, sizeof(offset), &offset) == CL_SUCCESS);
    }
    const size_t grid[] = {size_t{x} * threads, y};
    const size_t block[] = {threads, 1};
    EXPECT(clEnqueueNDRangeKernel(TheMachine().queue, function->kernel, 2, nullptr, grid, block, 0,
                                  nullptr, nullptr) == CL_SUCCESS);
    clFinish(TheMachine().queue);
  });
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode) {
  EXPECT(!stream->captured);
  return Give(&stream->captured, Work());
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  Work work = std::exchange(stream->captured, std::nullopt).value();
  // Now and then, as when another thread has waited for the whole device.
  constexpr CUresult kCaptureInvalidated{901};
  *graph = ++stream->captures % 8 == 0 ? nullptr : new CUgraph_st{std::move(work)};
  return *graph == nullptr ? kCaptureInvalidated : CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return Give(executable, new CUgraphExec_st{graph->work});
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  for (const auto& work : graph->work) Queue(stream, work);
  return CUDA_SUCCESS;
}

// C = alpha * op(A) * op(B) + beta * C, with all three stored by columns.
cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a,
                                          cublasOperation_t op_b, int m, int n, int k,
                                          const void* alpha, const void* a, cudaDataType, int lda,
                                          long long stride_a, const void* b, cudaDataType, int ldb,
                                          long long stride_b, const void* beta, void* c,
                                          cudaDataType, int ldc, long long stride_c, int count,
                                          cublasComputeType_t, cublasGemmAlgo_t) {
  const bool plain_a = op_a == CUBLAS_OP_N;
  const bool plain_b = op_b == CUBLAS_OP_N;
  EXPECT(handle->has_workspace && m > 0 && n > 0 && k > 0 && count > 0);
  EXPECT(lda >= (plain_a ? m : k) && ldb >= (plain_b ? k : n) && ldc >= m);
  EXPECT(count == 1 || stride_c >= int64_t{ldc} * n);
  EXPECT(*static_cast<const float*>(alpha) == 1 && *static_cast<const float*>(beta) == 0);
  Queue(handle->stream, [=] {
    for (int64_t batch = 0; batch < count; ++batch) {
      const float* const left = static_cast<const float*>(a) + batch * stride_a;
      const float* const right = static_cast<const float*>(b) + batch * stride_b;
      float* const result = static_cast<float*>(c) + batch * stride_c;
      AllocationOf(result, (int64_t{ldc} * (n - 1) + m) * sizeof(float));
      for (int64_t j = 0; j < n; ++j) {
        for (int64_t i = 0; i < m; ++i) {
          float sum = 0;
          for (int64_t l = 0; l < k; ++l) {
            sum += left[plain_a ? i + l * lda : l + i * lda] *
                   right[plain_b ? l + j * ldb : j + l * ldb];
          }
          result[i + j * ldc] = sum;
        }
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

}  // extern "C"
}  // namespace muster::gpu
