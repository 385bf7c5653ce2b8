// What the compiler needs of a device: memory, kernels from text, and products of matrices.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/base/digest.h"
#include "muster/base/support/lru_cache.h"

namespace muster::gpu {

enum class Api : uint8_t { kCuda, kOpenCl };

// The least precision to which a product may round its float32 operands. Sums are always float32.
// OpenCL's products never round them.
enum class Precision : uint8_t { kFloat32, kTf32, kBFloat16 };

struct DeviceInfo {
  // As in "cuda:0".
  std::string Name() const;

  Api api = Api::kCuda;
  int index = 0;
  std::string model;  // As in "NVIDIA H100 PCIe".
  // The vendor's driver, and in Driver::info() also the libraries that decide results' bits.
  std::string version;
  size_t memory_bytes = 0;
  size_t largest_buffer_bytes = 0;
};

struct DriverOptions {
  Precision precision = Precision::kFloat32;

  // The most bytes that all buffers may take together. Zero means three quarters of the device's.
  size_t memory_budget = 0;
};

// Some bytes of a device's memory. Copies share them, and keep their driver alive. The last copy
// may be dropped while work that uses it is queued.
struct Buffer {
  // A range that does not lie within the buffer stops the program with a message.
  Buffer Part(size_t first, size_t count) const;

  std::shared_ptr<void> memory;  // The driver's handle to the whole allocation.
  size_t offset = 0;
  size_t size = 0;
};

// A place in the buffers that a run of commands is given.
struct Address {
  int buffer = 0;
  size_t offset = 0;
};

// Every kernel is run by blocks of this many threads.
inline constexpr int kBlockThreads = 256;

inline constexpr char kKernelName[] = "run";

// Write waits for the queue when so many bytes are on their way to the device.
inline constexpr size_t kStagingBytes = size_t{16} << 20;

// The most clients in one run, which is CUDA's bound on the second axis of a grid.
inline constexpr int kMostClients = 65535;

// Runs a kernel on a grid of `blocks` by `clients`. Its name is kKernelName, and it takes each
// argument as a pointer and a 64-bit count of bytes to add to that.
struct Launch {
  std::shared_ptr<void> kernel;  // From Driver::Compile.
  std::vector<Address> arguments;
  int64_t blocks = 1;
  int clients = 1;
};

// Float32 matrices. Strides count elements, and that of the rows or of the columns is 1.
struct Matrices {
  Address address;
  int64_t client_stride = 0;
  int64_t batch_stride = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

// Multiplies [m,k] by [k,n], for each client and batch, into a dense [clients,batches,m,n].
struct Multiply {
  Matrices a;
  Matrices b;
  Address result;
  int clients = 1;
  int64_t batches = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
};

struct Copy {
  Address from;
  Address to;
  size_t bytes = 0;
};

using Command = std::variant<Launch, Multiply, Copy>;

// One device, with one queue: work runs in the order of the calls that queue it. A failure of
// queued work is reported by a later call. Safe on any thread.
class Driver : public std::enable_shared_from_this<Driver> {
 public:
  virtual ~Driver() = default;

  const DeviceInfo& info() const { return info_; }
  const DriverOptions& options() const { return options_; }  // Its budget is never zero.
  size_t allocated_bytes() const { return allocated_bytes_; }

  // The bytes are not set. It may wait for queued work, and so may freeing, so keep buffers that
  // are needed again. Fails with RESOURCE_EXHAUSTED, naming the budget, if that or the device has
  // no room.
  absl::StatusOr<Buffer> Allocate(size_t bytes);

  // Copies to the start of the buffer, after the queued work, for which it seldom waits. `from` may
  // be freed once it returns.
  absl::Status Write(std::span<const std::byte> from, const Buffer& to);

  // Waits for the queued work, and copies from the start of the buffer.
  absl::Status Read(const Buffer& from, std::span<std::byte> to);

  // Queues a copy of all of `from` to the start of `to`. They must not overlap.
  absl::Status CopyBuffer(const Buffer& from, const Buffer& to);

  // Waits for the queued work.
  virtual absl::Status Finish() = 0;

  // The kernel with this text, which the generator wrote. Equal texts share one. The compilers need
  // a thread's whole stack, so this is not for a coroutine. If the environment variable
  // MUSTER_KEEP_KERNELS names a folder, the text is also written there.
  absl::StatusOr<std::shared_ptr<void>> Compile(const std::string& text);

  // Queues the commands. A driver may record a list that is run again with the same buffers, and
  // replay it from then on.
  virtual absl::Status Run(const std::shared_ptr<const std::vector<Command>>& commands,
                           std::span<const Buffer> buffers) = 0;

 protected:
  Driver(DeviceInfo info, DriverOptions options);

 private:
  virtual absl::StatusOr<std::shared_ptr<void>> CompileKernel(const std::string& text) = 0;

  // These are given sizes that fit, and never zero.
  virtual absl::StatusOr<void*> AllocateMemory(size_t bytes) = 0;
  virtual void FreeMemory(void* memory) = 0;
  virtual absl::Status WriteMemory(std::span<const std::byte> from, const Buffer& to) = 0;
  virtual absl::Status ReadMemory(const Buffer& from, std::span<std::byte> to) = 0;

  const DeviceInfo info_;
  DriverOptions options_;
  std::atomic<size_t> allocated_bytes_ = 0;
  internal::LruCache<Digest, std::shared_ptr<void>> kernels_;
};

// The devices of an API, which loads its library at the first call. Fails with NOT_FOUND, and says
// why, if the library is absent or cannot start.
absl::StatusOr<std::vector<DeviceInfo>> ListDevices(Api api);

// `device` is one that ListDevices gave. Each call gives a new driver, with a budget of its own.
absl::StatusOr<std::shared_ptr<Driver>> OpenDriver(const DeviceInfo& device,
                                                   const DriverOptions& options = {});

}  // namespace muster::gpu
