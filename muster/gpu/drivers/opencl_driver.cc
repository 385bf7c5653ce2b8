// The driver for OpenCL 1.2 and later. Its runtimes keep their own caches of compiled kernels.
#include "muster/gpu/drivers/opencl_driver.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <array>
#include <mutex>

#include "muster/base/status.h"
#include "muster/gpu/drivers/library.h"

namespace muster::gpu {
namespace {

// clang-format off
#define MUSTER_OPENCL_FUNCTIONS(X)                                                             \
  X(clBuildProgram) X(clCreateBuffer) X(clCreateCommandQueue) X(clCreateContext)               \
  X(clCreateKernel) X(clCreateProgramWithSource) X(clEnqueueCopyBuffer)                        \
  X(clEnqueueNDRangeKernel) X(clEnqueueReadBuffer) X(clEnqueueWriteBuffer) X(clFinish)         \
  X(clFlush) X(clGetDeviceIDs) X(clGetDeviceInfo) X(clGetPlatformIDs) X(clGetProgramBuildInfo) \
  X(clReleaseCommandQueue) X(clReleaseContext) X(clReleaseKernel) X(clReleaseMemObject)        \
  X(clReleaseProgram) X(clSetKernelArg)
// clang-format on

struct OpenCl {
#define MUSTER_DECLARE(name) decltype(&::name) name = nullptr;
  MUSTER_OPENCL_FUNCTIONS(MUSTER_DECLARE)
#undef MUSTER_DECLARE

  // Of all platforms, with the GPUs first.
  std::vector<cl_device_id> devices;
};

// OpenCL has no BLAS of its own. Each thread makes a tile of 4 by 8 elements, and each element is
// one chain of fused multiply-adds. Sizes are arguments, so that this is compiled once for all
// products.
constexpr int64_t kTileRows = 4;
constexpr int64_t kTileColumns = 8;
constexpr size_t kProductThreads = 64;
constexpr char kProductText[] = R"(
__kernel void run(__global const char* a_base, long a_offset, __global const char* b_base,
                  long b_offset, __global char* c_base, long c_offset, long4 a_strides,
                  long4 b_strides, long4 sizes) {
  const long batches = sizes.s0, m = sizes.s1, n = sizes.s2, k = sizes.s3;
  const long across = (n + 7) / 8, down = (m + 3) / 4;
  const long tile = get_global_id(0), client = get_global_id(1);
  const long batch = tile / (across * down), row = tile / across % down * 4, column = tile % across * 8;
  if (batch >= batches) return;
  __global const float* a = (__global const float*)(a_base + a_offset) + client * a_strides.s0 + batch * a_strides.s1;
  __global const float* b = (__global const float*)(b_base + b_offset) + client * b_strides.s0 + batch * b_strides.s1;
  __global float* c = (__global float*)(c_base + c_offset) + ((client * batches + batch) * m + row) * n + column;

  // A tile at an edge reads the last row or column again, and does not write what comes of that.
  const long4 i = min(row + (long4)(0, 1, 2, 3), m - 1) * a_strides.s2;
  const long8 j = min(column + (long8)(0, 1, 2, 3, 4, 5, 6, 7), n - 1) * b_strides.s3;
  const bool consecutive = b_strides.s3 == 1 && column + 8 <= n;
  float8 sum0 = 0, sum1 = 0, sum2 = 0, sum3 = 0;
  for (long step = 0; step < k; ++step, a += a_strides.s3, b += b_strides.s2) {
    const float8 right = consecutive ? vload8(0, b + column)
        : (float8)(b[j.s0], b[j.s1], b[j.s2], b[j.s3], b[j.s4], b[j.s5], b[j.s6], b[j.s7]);
    sum0 = fma((float8)a[i.s0], right, sum0);
    sum1 = fma((float8)a[i.s1], right, sum1);
    sum2 = fma((float8)a[i.s2], right, sum2);
    sum3 = fma((float8)a[i.s3], right, sum3);
  }
  float sums[32];
  vstore8(sum0, 0, sums);
  vstore8(sum1, 1, sums);
  vstore8(sum2, 2, sums);
  vstore8(sum3, 3, sums);
  for (int y = 0; y < 4 && row + y < m; ++y) {
    for (int x = 0; x < 8 && column + x < n; ++x) c[y * n + x] = sums[y * 8 + x];
  }
}
)";

absl::Status Check(cl_int code, std::string_view action) {
  if (code == CL_SUCCESS) return absl::OkStatus();
  const bool no_room = code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY ||
                       code == CL_OUT_OF_RESOURCES || code == CL_INVALID_BUFFER_SIZE;
  return Error(no_room ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
               no_room ? "OpenCL has no room to " : "OpenCL could not ", action, " (error ", code,
               ")");
}

absl::StatusOr<OpenCl> Load() {
  MUSTER_ASSIGN_OR_RETURN(Library library,
                          Library::Open(std::array<std::string, 1>{"libOpenCL.so.1"}));
  OpenCl cl;
#define MUSTER_BIND(name) library.Bind(#name, cl.name);
  MUSTER_OPENCL_FUNCTIONS(MUSTER_BIND)
#undef MUSTER_BIND
  MUSTER_RETURN_IF_ERROR(library.status());

  cl_uint count = 0;
  if (cl.clGetPlatformIDs(0, nullptr, &count) != CL_SUCCESS || count == 0) {
    return NotFound("no OpenCL platform is installed");
  }
  std::vector<cl_platform_id> platforms(count);
  MUSTER_RETURN_IF_ERROR(
      Check(cl.clGetPlatformIDs(count, platforms.data(), nullptr), "list platforms"));
  for (const cl_device_type type :
       {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR, CL_DEVICE_TYPE_CPU}) {
    for (cl_platform_id platform : platforms) {
      if (cl.clGetDeviceIDs(platform, type, 0, nullptr, &count) != CL_SUCCESS) continue;
      std::vector<cl_device_id> found(count);
      MUSTER_RETURN_IF_ERROR(
          Check(cl.clGetDeviceIDs(platform, type, count, found.data(), nullptr), "list devices"));
      cl.devices.insert(cl.devices.end(), found.begin(), found.end());
    }
  }
  return cl;
}

const absl::StatusOr<OpenCl>& Loaded() {
  static const auto* const loaded = new absl::StatusOr<OpenCl>(Load());
  return *loaded;
}

// A text for which `query(size, buffer, size_needed)` asks.
template <typename Query>
std::string TextOf(Query query) {
  size_t size = 0;
  query(0, nullptr, &size);
  std::vector<char> text(size + 1);
  query(size, text.data(), nullptr);
  return text.data();
}

DeviceInfo Describe(const OpenCl& cl, int index) {
  const auto text = [&](cl_device_info key) {
    return TextOf(std::bind_front(cl.clGetDeviceInfo, cl.devices[index], key));
  };
  const auto bytes = [&](cl_device_info key) {
    cl_ulong value = 0;
    cl.clGetDeviceInfo(cl.devices[index], key, sizeof(value), &value, nullptr);
    return value;
  };
  return {.api = Api::kOpenCl,
          .index = index,
          .model = text(CL_DEVICE_NAME),
          .version = text(CL_DRIVER_VERSION),
          .memory_bytes = bytes(CL_DEVICE_GLOBAL_MEM_SIZE),
          .largest_buffer_bytes = bytes(CL_DEVICE_MAX_MEM_ALLOC_SIZE)};
}

cl_mem MemoryOf(const Buffer& buffer) { return static_cast<cl_mem>(buffer.memory.get()); }

// OpenCL counts references itself, so memory and kernels outlive the queued work that uses them.
class OpenClDriver final : public Driver {
 public:
  OpenClDriver(const OpenCl& cl, int index, const DriverOptions& options)
      : Driver(Describe(cl, index), options), cl_(cl), device_(cl.devices[index]) {}

  ~OpenClDriver() override {
    if (queue_ != nullptr) {
      cl_.clFinish(queue_);
      cl_.clReleaseCommandQueue(queue_);
    }
    if (context_ != nullptr) cl_.clReleaseContext(context_);
  }

  absl::Status Start() {
    cl_int code = CL_SUCCESS;
    context_ = cl_.clCreateContext(nullptr, 1, &device_, nullptr, nullptr, &code);
    MUSTER_RETURN_IF_ERROR(Check(code, "make a context"));
    queue_ = cl_.clCreateCommandQueue(context_, device_, 0, &code);
    MUSTER_RETURN_IF_ERROR(Check(code, "make a queue"));
    MUSTER_ASSIGN_OR_RETURN(product_, CompileKernel(kProductText));
    return absl::OkStatus();
  }

  absl::Status Finish() override {
    const std::lock_guard lock(mutex_);
    return Drain();
  }

  absl::Status Run(const std::shared_ptr<const std::vector<Command>>& commands,
                   std::span<const Buffer> buffers) override {
    const std::lock_guard lock(mutex_);
    for (const Command& command : *commands) {
      MUSTER_RETURN_IF_ERROR(
          std::visit([&](const auto& one) { return Queue(one, buffers); }, command));
    }
    return Check(cl_.clFlush(queue_), "start its work");
  }

 private:
  absl::StatusOr<std::shared_ptr<void>> CompileKernel(const std::string& text) override {
    cl_int code = CL_SUCCESS;
    const char* source = text.c_str();
    const std::unique_ptr<_cl_program, decltype(cl_.clReleaseProgram)> program(
        cl_.clCreateProgramWithSource(context_, 1, &source, nullptr, &code), cl_.clReleaseProgram);
    MUSTER_RETURN_IF_ERROR(Check(code, "read a kernel"));
    // The CPU's kernels take subnormal numbers as zero too.
    code =
        cl_.clBuildProgram(program.get(), 1, &device_, "-w -cl-denorms-are-zero", nullptr, nullptr);
    if (code != CL_SUCCESS) {
      const std::string log = TextOf(
          std::bind_front(cl_.clGetProgramBuildInfo, program.get(), device_, CL_PROGRAM_BUILD_LOG));
      return Check(code, Concat("compile a kernel: ", Quote(log)));
    }
    cl_kernel kernel = cl_.clCreateKernel(program.get(), kKernelName, &code);
    MUSTER_RETURN_IF_ERROR(Check(code, "load a kernel"));
    return std::shared_ptr<void>(kernel, cl_.clReleaseKernel);
  }

  absl::StatusOr<void*> AllocateMemory(size_t bytes) override {
    cl_int code = CL_SUCCESS;
    cl_mem memory = cl_.clCreateBuffer(context_, CL_MEM_READ_WRITE, bytes, nullptr, &code);
    MUSTER_RETURN_IF_ERROR(Check(code, "make a buffer"));
    return memory;
  }

  void FreeMemory(void* memory) override { cl_.clReleaseMemObject(static_cast<cl_mem>(memory)); }

  // A write that does not wait reads its bytes later, so it is given a copy.
  absl::Status WriteMemory(std::span<const std::byte> from, const Buffer& to) override {
    const std::lock_guard lock(mutex_);
    staged_bytes_ += from.size() + sizeof(std::vector<std::byte>);
    const bool waits = staged_bytes_ > kStagingBytes;
    if (!waits) from = staged_.emplace_back(from.begin(), from.end());
    MUSTER_RETURN_IF_ERROR(
        Check(cl_.clEnqueueWriteBuffer(queue_, MemoryOf(to), waits, to.offset, from.size(),
                                       from.data(), 0, nullptr, nullptr),
              "write a buffer"));
    return waits ? Drain() : absl::OkStatus();
  }

  absl::Status ReadMemory(const Buffer& from, std::span<std::byte> to) override {
    const std::lock_guard lock(mutex_);
    MUSTER_RETURN_IF_ERROR(
        Check(cl_.clEnqueueReadBuffer(queue_, MemoryOf(from), CL_TRUE, from.offset, to.size(),
                                      to.data(), 0, nullptr, nullptr),
              "read a buffer"));
    return Drain();
  }

  absl::Status Drain() {
    MUSTER_RETURN_IF_ERROR(Check(cl_.clFinish(queue_), "finish its work"));
    staged_.clear();
    staged_bytes_ = 0;
    return absl::OkStatus();
  }

  // The kernel takes the addresses, and then the further arguments.
  absl::Status QueueKernel(void* handle, std::span<const Address> addresses,
                           std::span<const cl_long4> further, std::span<const Buffer> buffers,
                           size_t blocks, size_t block_threads, size_t clients) {
    auto* const kernel = static_cast<cl_kernel>(handle);
    cl_uint place = 0;
    cl_int code = CL_SUCCESS;
    const auto pass = [&]<typename T>(const T& value) {
      if (code == CL_SUCCESS) code = cl_.clSetKernelArg(kernel, place++, sizeof(T), &value);
    };
    for (const Address& address : addresses) {
      pass(MemoryOf(buffers[address.buffer]));
      pass(static_cast<cl_long>(buffers[address.buffer].offset + address.offset));
    }
    for (const cl_long4& value : further) pass(value);
    MUSTER_RETURN_IF_ERROR(Check(code, "pass a kernel its arguments"));
    const std::array<size_t, 2> grid = {blocks * block_threads, clients};
    const std::array<size_t, 2> block = {block_threads, 1};
    return Check(cl_.clEnqueueNDRangeKernel(queue_, kernel, 2, nullptr, grid.data(), block.data(),
                                            0, nullptr, nullptr),
                 "launch a kernel");
  }

  absl::Status Queue(const Launch& launch, std::span<const Buffer> buffers) {
    return QueueKernel(launch.kernel.get(), launch.arguments, {}, buffers, launch.blocks,
                       kBlockThreads, launch.clients);
  }

  absl::Status Queue(const Multiply& product, std::span<const Buffer> buffers) {
    const auto strides = [](const Matrices& x) {
      return cl_long4{{x.client_stride, x.batch_stride, x.row_stride, x.column_stride}};
    };
    const cl_long4 further[] = {strides(product.a),
                                strides(product.b),
                                {{product.batches, product.m, product.n, product.k}}};
    const size_t tiles = product.batches * ((product.m + kTileRows - 1) / kTileRows) *
                         ((product.n + kTileColumns - 1) / kTileColumns);
    return QueueKernel(
        product_.get(), std::array{product.a.address, product.b.address, product.result}, further,
        buffers, (tiles + kProductThreads - 1) / kProductThreads, kProductThreads, product.clients);
  }

  absl::Status Queue(const Copy& copy, std::span<const Buffer> buffers) {
    const Buffer& from = buffers[copy.from.buffer];
    const Buffer& to = buffers[copy.to.buffer];
    return Check(cl_.clEnqueueCopyBuffer(queue_, MemoryOf(from), MemoryOf(to),
                                         from.offset + copy.from.offset, to.offset + copy.to.offset,
                                         copy.bytes, 0, nullptr, nullptr),
                 "copy a buffer");
  }

  const OpenCl& cl_;
  cl_device_id device_;
  cl_context context_ = nullptr;
  cl_command_queue queue_ = nullptr;
  std::shared_ptr<void> product_;

  // Guards these, and the kernels, which hold their arguments.
  std::mutex mutex_;
  std::vector<std::vector<std::byte>> staged_;
  size_t staged_bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<DeviceInfo>> ListOpenClDevices() {
  MUSTER_RETURN_IF_ERROR(Loaded().status());
  std::vector<DeviceInfo> devices;
  for (int i = 0; i < std::ssize(Loaded()->devices); ++i) devices.push_back(Describe(*Loaded(), i));
  return devices;
}

absl::StatusOr<std::shared_ptr<Driver>> OpenOpenClDriver(const DeviceInfo& device,
                                                         const DriverOptions& options) {
  MUSTER_RETURN_IF_ERROR(Loaded().status());
  if (device.index < 0 || device.index >= std::ssize(Loaded()->devices)) {
    return NotFound("there is no device ", device.Name());
  }
  auto driver = std::make_shared<OpenClDriver>(*Loaded(), device.index, options);
  MUSTER_RETURN_IF_ERROR(driver->Start());
  return driver;
}

}  // namespace muster::gpu
