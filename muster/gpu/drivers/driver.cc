#include "muster/gpu/drivers/driver.h"

#include <array>
#include <utility>

#include "muster/base/status.h"

namespace muster::gpu {
namespace {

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

Driver::Driver(DeviceInfo info, DriverOptions options) : info_(std::move(info)), options_(options) {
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

}  // namespace muster::gpu
