// The driver for NVIDIA's GPUs.
#include "muster/gpu/drivers/cuda_driver.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/gpu/drivers/cuda_compiler.h"
#include "muster/gpu/drivers/cuda_context.h"

namespace muster::gpu {
namespace {

// The commands that the remembered lists and their graphs may hold together.
constexpr size_t kMostRecordedCommands = 65536;

// A shorter list is queued as quickly as a graph.
constexpr size_t kShortestGraph = 3;

using CommandList = std::shared_ptr<const std::vector<Command>>;

struct Allocation {
  CUdeviceptr address = 0;
  // CUDA gives an address out again after it was freed, but a graph must not outlive its memory.
  uint64_t serial = 0;
};

const Allocation& AllocationOf(const Buffer& buffer) {
  return *static_cast<const Allocation*>(buffer.memory.get());
}

CUdeviceptr AddressOf(const Buffer& buffer) { return AllocationOf(buffer).address + buffer.offset; }

CUdeviceptr AddressOf(const Address& address, std::span<const Buffer> buffers) {
  return AddressOf(buffers[address.buffer]) + address.offset;
}

// A list of commands that has run with certain buffers.
struct Recording {
  CommandList commands;         // Keeps its kernels loaded, and its address from being used again.
  std::shared_ptr<void> graph;  // Null until it runs a second time.
};

Digest RecordingKey(const CommandList& commands, std::span<const Buffer> buffers) {
  Digester digester(HashFunction::kXxh3);
  digester.AddNumber(reinterpret_cast<uintptr_t>(commands.get()));
  for (const Buffer& buffer : buffers) {
    digester.AddNumber(buffer.memory ? AllocationOf(buffer).serial : 0).AddNumber(buffer.offset);
  }
  return digester.Finish();
}

class CudaDriver final : public Driver {
 public:
  CudaDriver(DeviceInfo info, const DriverOptions& options, std::shared_ptr<CudaContext> context,
             std::unique_ptr<CudaCompiler> compiler)
      : Driver(std::move(info), options),
        context_(std::move(context)),
        cuda_(context_->cuda()),
        stream_(context_->stream()),
        compiler_(std::move(compiler)) {}

  ~CudaDriver() override {
    if (staging_ != nullptr) context_->Release([&] { cuda_.cuMemFreeHost(staging_); });
  }

  absl::Status Start() {
    return context_->With([&] {
      return cuda_.Check(cuda_.cuMemAllocHost_v2(&staging_, kStagingBytes), "pin host memory");
    });
  }

  absl::Status Finish() override {
    return context_->With([&] { return Drain(); });
  }

  // The first run is queued directly. That lets cuBLAS load its kernels outside a capture, and a
  // list that never runs again costs no graph.
  absl::Status Run(const CommandList& commands, std::span<const Buffer> buffers) override {
    return context_->With([&]() -> absl::Status {
      if (commands->size() < kShortestGraph) return QueueAll(*commands, buffers);
      const Digest key = RecordingKey(commands, buffers);
      const std::optional<std::shared_ptr<Recording>> known = recordings_.Find(key);
      if (!known) {
        recordings_.Insert(key, std::make_shared<Recording>(Recording{commands}), commands->size());
        return QueueAll(*commands, buffers);
      }
      std::shared_ptr<void>& graph = (*known)->graph;
      if (!graph) {
        // Another thread spoils a capture if it waits for the whole device, as PyTorch may. Nothing
        // has run by then, and a fault of the commands themselves shows when they are queued.
        absl::StatusOr<std::shared_ptr<void>> captured = Capture(*commands, buffers);
        if (!captured.ok()) {
          if (!std::exchange(warned_, true)) {
            internal::LogWarning("a step runs without its CUDA graph: ",
                                 captured.status().message());
          }
          return QueueAll(*commands, buffers);
        }
        graph = *std::move(captured);
      }
      return cuda_.Check(cuda_.cuGraphLaunch(static_cast<CUgraphExec>(graph.get()), stream_),
                         "launch a graph");
    });
  }

 private:
  absl::StatusOr<std::shared_ptr<void>> CompileKernel(const std::string& text) override {
    MUSTER_ASSIGN_OR_RETURN(const std::string image, compiler_->Compile(text));
    std::shared_ptr<void> kernel;
    MUSTER_RETURN_IF_ERROR(context_->With([&]() -> absl::Status {
      CUmodule module = nullptr;
      MUSTER_RETURN_IF_ERROR(
          cuda_.Check(cuda_.cuModuleLoadData(&module, image.c_str()), "load a kernel"));
      const std::shared_ptr<void> owner(module, [context = context_](CUmodule loaded) {
        context->Release([&] { context->cuda().cuModuleUnload(loaded); });
      });
      CUfunction function = nullptr;
      MUSTER_RETURN_IF_ERROR(
          cuda_.Check(cuda_.cuModuleGetFunction(&function, module, kKernelName), "find a kernel"));
      kernel = std::shared_ptr<void>(owner, function);
      return absl::OkStatus();
    }));
    return kernel;
  }

  absl::StatusOr<void*> AllocateMemory(size_t bytes) override {
    Allocation allocation;
    MUSTER_RETURN_IF_ERROR(context_->With([&] {
      allocation.serial = ++allocations_;
      return cuda_.Check(cuda_.cuMemAlloc_v2(&allocation.address, bytes), "make a buffer");
    }));
    return new Allocation(allocation);
  }

  void FreeMemory(void* memory) override {
    const std::unique_ptr<Allocation> allocation(static_cast<Allocation*>(memory));
    context_->Release([&] { cuda_.cuMemFree_v2(allocation->address); });
  }

  // Through pinned memory of our own. From pageable memory CUDA may wait for the stream, and from
  // memory that the caller has pinned it would read after we return.
  absl::Status WriteMemory(std::span<const std::byte> from, const Buffer& to) override {
    return context_->With([&]() -> absl::Status {
      for (size_t done = 0; done < from.size();) {
        if (staged_bytes_ == kStagingBytes) MUSTER_RETURN_IF_ERROR(Drain());
        const size_t count = std::min(from.size() - done, kStagingBytes - staged_bytes_);
        void* const staged = std::memcpy(static_cast<std::byte*>(staging_) + staged_bytes_,
                                         from.data() + done, count);
        staged_bytes_ += count;
        MUSTER_RETURN_IF_ERROR(
            cuda_.Check(cuda_.cuMemcpyHtoDAsync_v2(AddressOf(to) + done, staged, count, stream_),
                        "write a buffer"));
        done += count;
      }
      return absl::OkStatus();
    });
  }

  absl::Status ReadMemory(const Buffer& from, std::span<std::byte> to) override {
    return context_->With([&]() -> absl::Status {
      MUSTER_RETURN_IF_ERROR(
          cuda_.Check(cuda_.cuMemcpyDtoHAsync_v2(to.data(), AddressOf(from), to.size(), stream_),
                      "read a buffer"));
      return Drain();
    });
  }

  absl::Status Drain() {
    staged_bytes_ = 0;
    return cuda_.Check(cuda_.cuStreamSynchronize(stream_), "finish its work");
  }

  // The relaxed mode forbids no thread any call, so PyTorch may go on allocating in this process,
  // and cuBLAS may do as it needs. Our own calls on the stream are kept out by the context's lock.
  absl::StatusOr<std::shared_ptr<void>> Capture(const std::vector<Command>& commands,
                                                std::span<const Buffer> buffers) {
    MUSTER_RETURN_IF_ERROR(cuda_.Check(
        cuda_.cuStreamBeginCapture_v2(stream_, CU_STREAM_CAPTURE_MODE_RELAXED), "begin a capture"));
    absl::Status status = QueueAll(commands, buffers);
    // The capture must end even after a failure, or the stream would stay in it.
    CUgraph graph = nullptr;
    status.Update(cuda_.Check(cuda_.cuStreamEndCapture(stream_, &graph), "end a capture"));
    CUgraphExec executable = nullptr;
    if (status.ok()) {
      status =
          cuda_.Check(cuda_.cuGraphInstantiateWithFlags(&executable, graph, 0), "prepare a graph");
    }
    if (graph != nullptr) cuda_.cuGraphDestroy(graph);
    MUSTER_RETURN_IF_ERROR(status);
    return std::shared_ptr<void>(executable, [context = context_](CUgraphExec prepared) {
      context->Release([&] { context->cuda().cuGraphExecDestroy(prepared); });
    });
  }

  absl::Status QueueAll(const std::vector<Command>& commands, std::span<const Buffer> buffers) {
    for (const Command& command : commands) {
      MUSTER_RETURN_IF_ERROR(
          std::visit([&](const auto& one) { return Queue(one, buffers); }, command));
    }
    return absl::OkStatus();
  }

  absl::Status Queue(const Launch& launch, std::span<const Buffer> buffers) {
    if (launch.blocks > std::numeric_limits<int32_t>::max()) {
      return InvalidArgument("CUDA cannot launch a kernel of ", launch.blocks, " blocks");
    }
    std::vector<CUdeviceptr> addresses;
    for (const Address& address : launch.arguments)
      addresses.push_back(AddressOf(address, buffers));
    // Only OpenCL needs an offset apart from its pointer.
    int64_t no_offset = 0;
    std::vector<void*> arguments;
    for (CUdeviceptr& address : addresses)
      arguments.insert(arguments.end(), {&address, &no_offset});
    return cuda_.Check(
        cuda_.cuLaunchKernel(static_cast<CUfunction>(launch.kernel.get()), launch.blocks,
                             launch.clients, 1, kBlockThreads, 1, 1,
                             /*sharedMemBytes=*/0, stream_, arguments.data(), /*extra=*/nullptr),
        "launch a kernel");
  }

  absl::Status Queue(const Multiply& product, std::span<const Buffer> buffers) {
    return context_->QueueProduct(product, AddressOf(product.a.address, buffers),
                                  AddressOf(product.b.address, buffers),
                                  AddressOf(product.result, buffers), options().precision);
  }

  absl::Status Queue(const Copy& copy, std::span<const Buffer> buffers) {
    return cuda_.Check(
        cuda_.cuMemcpyDtoDAsync_v2(AddressOf(copy.to, buffers), AddressOf(copy.from, buffers),
                                   copy.bytes, stream_),
        "copy a buffer");
  }

  const std::shared_ptr<CudaContext> context_;
  const Cuda& cuda_;
  const CUstream stream_;
  const std::unique_ptr<CudaCompiler> compiler_;

  // The context's lock guards these.
  void* staging_ = nullptr;
  size_t staged_bytes_ = 0;
  uint64_t allocations_ = 0;
  bool warned_ = false;
  internal::LruCache<Digest, std::shared_ptr<Recording>> recordings_{kMostRecordedCommands};
};

struct Gpu {
  DeviceInfo info;
  CUdevice device = 0;
  int capability = 0;
  int major_version = 0;  // Of the newest CUDA that the driver runs.
};

absl::StatusOr<Gpu> Describe(const Cuda& cuda, int index) {
  Gpu gpu{{.api = Api::kCuda, .index = index}};
  if (cuda.cuDeviceGet(&gpu.device, index) != CUDA_SUCCESS) {
    return NotFound("there is no device ", gpu.info.Name());
  }
  std::array<char, 256> name{};
  int major = 0;
  int minor = 0;
  int version = 0;
  for (const CUresult result :
       {cuda.cuDeviceGetName(name.data(), name.size() - 1, gpu.device),
        cuda.cuDeviceTotalMem_v2(&gpu.info.memory_bytes, gpu.device),
        cuda.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu.device),
        cuda.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu.device),
        cuda.cuDriverGetVersion(&version)}) {
    MUSTER_RETURN_IF_ERROR(cuda.Check(result, "describe a device"));
  }
  gpu.capability = 10 * major + minor;
  gpu.major_version = version / 1000;
  gpu.info.model = name.data();
  gpu.info.version = Concat("CUDA ", gpu.major_version, ".", version % 1000 / 10);
  gpu.info.largest_buffer_bytes = gpu.info.memory_bytes;
  return gpu;
}

}  // namespace

absl::StatusOr<std::vector<DeviceInfo>> ListCudaDevices() {
  MUSTER_RETURN_IF_ERROR(LoadCuda().status());
  const Cuda& cuda = *LoadCuda();
  int count = 0;
  MUSTER_RETURN_IF_ERROR(cuda.Check(cuda.cuDeviceGetCount(&count), "count its devices"));
  std::vector<DeviceInfo> devices;
  for (int index = 0; index < count; ++index) {
    MUSTER_ASSIGN_OR_RETURN(const Gpu gpu, Describe(cuda, index));
    devices.push_back(gpu.info);
  }
  return devices;
}

absl::StatusOr<std::shared_ptr<Driver>> OpenCudaDriver(const DeviceInfo& device,
                                                       const DriverOptions& options) {
  MUSTER_RETURN_IF_ERROR(LoadCuda().status());
  const Cuda& cuda = *LoadCuda();
  MUSTER_ASSIGN_OR_RETURN(Gpu gpu, Describe(cuda, device.index));
  MUSTER_ASSIGN_OR_RETURN(const Nvrtc nvrtc, LoadNvrtc(gpu.major_version));
  MUSTER_ASSIGN_OR_RETURN(const Cublas cublas, LoadCublas(gpu.major_version));
  MUSTER_ASSIGN_OR_RETURN(auto compiler,
                          CudaCompiler::Make(nvrtc, gpu.capability, KernelCache::DefaultFolder()));
  MUSTER_ASSIGN_OR_RETURN(auto context, CudaContext::Make(cuda, cublas, gpu.device));
  gpu.info.version += Concat(", ", compiler->version(), ", cuBLAS ", context->cublas_version());
  auto driver =
      std::make_shared<CudaDriver>(gpu.info, options, std::move(context), std::move(compiler));
  MUSTER_RETURN_IF_ERROR(driver->Start());
  return driver;
}

}  // namespace muster::gpu
