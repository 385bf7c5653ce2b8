#include "muster/gpu/drivers/driver.h"

#include <array>
#include <cstdlib>
#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/files/file_system.h"
#include "muster/gpu/drivers/cuda_driver.h"
#include "muster/gpu/drivers/opencl_driver.h"

namespace muster::gpu {
namespace {

constexpr size_t kMostKernels = 4096;

absl::Status KeepText(const std::string& text, const Digest& digest) {
  const char* const folder = std::getenv("MUSTER_KEEP_KERNELS");
  if (folder == nullptr || *folder == '\0') return absl::OkStatus();
  MUSTER_RETURN_IF_ERROR(internal::MakeFolder(folder));
  return internal::WriteWholeFile(Concat(folder, "/", digest, ".cl"), {text},
                                  internal::Durability::kCached);
}

absl::Status ExpectRoom(const Buffer& buffer, size_t bytes) {
  if (bytes <= buffer.size) return absl::OkStatus();
  return InvalidArgument("cannot copy ", bytes, " bytes with a device buffer of ", buffer.size);
}

}  // namespace

std::string DeviceInfo::Name() const {
  return Concat(api == Api::kCuda ? "cuda:" : "opencl:", index);
}

Buffer Buffer::Part(size_t first, size_t count) const {
  if (first > size || count > size - first) {
    StopProgram(Concat("a device buffer of ", size, " bytes has no ", count, " from ", first));
  }
  return {memory, offset + first, count};
}

Driver::Driver(DeviceInfo info, DriverOptions options)
    : info_(std::move(info)), options_(options), kernels_(kMostKernels) {
  if (options_.memory_budget == 0) options_.memory_budget = info_.memory_bytes / 4 * 3;
}

absl::StatusOr<Buffer> Driver::Allocate(size_t bytes) {
  if (bytes == 0) return Buffer();
  const size_t budget = options_.memory_budget;
  size_t before = allocated_bytes_;
  const auto no_room = [&](std::string_view cause) {
    return ResourceExhausted("cannot allocate ", bytes, " bytes on ", info_.Name(), ": ", cause,
                             " (its memory budget is ", budget, " bytes, of which ", before,
                             " are in use)");
  };
  do {
    if (bytes > budget - before) return no_room("that is over the budget");
  } while (!allocated_bytes_.compare_exchange_weak(before, before + bytes));

  const absl::StatusOr<void*> memory = AllocateMemory(bytes);
  if (!memory.ok()) {
    allocated_bytes_ -= bytes;
    if (!absl::IsResourceExhausted(memory.status())) return memory.status();
    return no_room(FromAbsl(memory.status().message()));
  }
  const auto release = [driver = shared_from_this(), bytes](void* handle) {
    driver->FreeMemory(handle);
    driver->allocated_bytes_ -= bytes;
  };
  return Buffer{std::shared_ptr<void>(*memory, release), 0, bytes};
}

absl::Status Driver::Write(std::span<const std::byte> from, const Buffer& to) {
  MUSTER_RETURN_IF_ERROR(ExpectRoom(to, from.size()));
  return from.empty() ? absl::OkStatus() : WriteMemory(from, to);
}

absl::Status Driver::Read(const Buffer& from, std::span<std::byte> to) {
  MUSTER_RETURN_IF_ERROR(ExpectRoom(from, to.size()));
  return to.empty() ? Finish() : ReadMemory(from, to);
}

absl::Status Driver::CopyBuffer(const Buffer& from, const Buffer& to) {
  MUSTER_RETURN_IF_ERROR(ExpectRoom(to, from.size));
  if (from.size == 0) return absl::OkStatus();
  const Command copy = Copy{.from = {0}, .to = {1}, .bytes = from.size};
  return Run(std::make_shared<std::vector<Command>>(1, copy), std::array{from, to});
}

absl::StatusOr<std::shared_ptr<void>> Driver::Compile(const std::string& text) {
  const Digest digest = Digest::Of(text);
  if (auto known = kernels_.Find(digest)) return *std::move(known);
  MUSTER_RETURN_IF_ERROR(KeepText(text, digest));
  MUSTER_ASSIGN_OR_RETURN(std::shared_ptr<void> kernel, CompileKernel(text));
  return kernels_.Insert(digest, std::move(kernel));
}

absl::StatusOr<std::vector<DeviceInfo>> ListDevices(Api api) {
  return api == Api::kCuda ? ListCudaDevices() : ListOpenClDevices();
}

absl::StatusOr<std::shared_ptr<Driver>> OpenDriver(const DeviceInfo& device,
                                                   const DriverOptions& options) {
  return device.api == Api::kCuda ? OpenCudaDriver(device, options)
                                  : OpenOpenClDriver(device, options);
}

}  // namespace muster::gpu
