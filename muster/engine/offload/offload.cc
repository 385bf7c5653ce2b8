#include "muster/engine/support/offload.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "muster/engine/offload/device_work.h"

namespace muster::internal {
namespace {

// No handle's name starts with a space.
constexpr std::string_view kResourceName = " offload";

constinit thread_local DeviceWork* lockstep_work = nullptr;

}  // namespace

Offload* Offload::Of(RunContext& run) {
  Offload* const offload = run.own_resources.Find<Offload>(kResourceName).get();
  return offload != nullptr && !offload->on_host ? offload : nullptr;
}

void OffloadScope::Open(RunContext& run) {
  Accelerator& device = *run.engine.options().device;
  offload_ = *run.own_resources.FindOrCreate<Offload>(kResourceName, std::make_shared<Offload>);
  offload_->work = lockstep_work;
  if (lockstep_work != nullptr && &lockstep_work->device() == &device) return;
  offload_->own_work = std::make_unique<DeviceWork>(device, /*parallel_reads=*/false);
  offload_->work = offload_->own_work.get();
}

absl::Status OffloadScope::Close(std::span<Tensor> results) const {
  if (!offload_->own_work) return absl::OkStatus();
  for (Tensor& result : results) MUSTER_RETURN_IF_ERROR(BringToHost(result));
  return absl::OkStatus();
}

absl::Status CheckComputed(const Tensor& tensor) {
  const DeviceTensor* const elsewhere = AsDeviceTensor(tensor);
  return elsewhere != nullptr && elsewhere->trace ? elsewhere->trace->status : absl::OkStatus();
}

absl::Status BringToHost(Tensor& tensor) {
  const DeviceTensor* const elsewhere = AsDeviceTensor(tensor);
  if (elsewhere == nullptr) return absl::OkStatus();
  if (elsewhere->trace && elsewhere->trace->work != nullptr) elsewhere->trace->work->Wait();
  MUSTER_RETURN_IF_ERROR(CheckComputed(tensor));
  MUSTER_ASSIGN_OR_RETURN(Tensor copy,
                          Tensor::Allocate(elsewhere->spec.dtype, elsewhere->spec.shape));
  const std::span bytes(copy.mutable_bytes(), copy.byte_size());
  if (elsewhere->array) MUSTER_RETURN_IF_ERROR(elsewhere->array->Read(elsewhere->offset, bytes));
  for (size_t row = 0; row < elsewhere->rows.size(); ++row) {
    const size_t length = bytes.size() / elsewhere->rows.size();
    std::memcpy(&bytes[row * length], elsewhere->rows[row], length);
  }
  tensor = std::move(copy);
  return absl::OkStatus();
}

bool HasDeviceTensor(const Value& value) {
  if (value.is_tuple()) return std::ranges::any_of(value.elements(), HasDeviceTensor);
  return value.is_tensor() && AsDeviceTensor(value.tensor()) != nullptr;
}

absl::Status BringToHost(Value& value) {
  if (!HasDeviceTensor(value)) return absl::OkStatus();
  if (value.is_tensor()) {
    Tensor tensor = value.tensor();
    MUSTER_RETURN_IF_ERROR(BringToHost(tensor));
    value = std::move(tensor);
    return absl::OkStatus();
  }
  std::vector<Value> elements(value.elements().begin(), value.elements().end());
  for (Value& element : elements) MUSTER_RETURN_IF_ERROR(BringToHost(element));
  value = Value::Tuple(std::move(elements), value.names());
  return absl::OkStatus();
}

void AppendSpec(const TensorSpec& spec, std::string& key) {
  key += static_cast<char>(spec.dtype);
  key += static_cast<char>(spec.shape.rank());
  key.append(reinterpret_cast<const char*>(spec.shape.data()), spec.shape.size() * sizeof(int64_t));
}

absl::Status CannotRunOn(const Accelerator& device, const absl::Status& refusal) {
  return Unimplemented(device.settings().name, " cannot run a step, which --allow-cpu (allow_cpu) ",
                       "would leave to the CPU: ", refusal.message());
}

bool OffloadsLoops(RunContext& run) { return Offload::Of(run) != nullptr; }

absl::Status RunOnDevice(ClientLoop& loop) {
  return Offload::Of(loop.run)->work->RunOnDevice(loop);
}

bool TakeRequestForRows(RunContext& run) {
  if (!run.engine.options().device) return false;
  const std::shared_ptr<Offload> offload = run.own_resources.Find<Offload>(kResourceName);
  return offload && std::exchange(offload->requests_rows, false);
}

Lockstep::Lockstep(Accelerator& device, bool parallel_reads)
    : work_(std::make_unique<DeviceWork>(device, parallel_reads)) {
  lockstep_work = work_.get();
}

Lockstep::~Lockstep() { lockstep_work = nullptr; }

absl::StatusOr<int64_t> Lockstep::RunClients(int64_t waiting,
                                             absl::FunctionRef<void(int64_t)> client) {
  return work_->RunClients(waiting, client);
}

void Lockstep::Flush() { work_->Flush(); }
int64_t Lockstep::device_steps() const { return work_->device_steps(); }
int64_t Lockstep::cpu_steps() const { return work_->cpu_steps(); }

OutsideLockstep::OutsideLockstep() : outer_(std::exchange(lockstep_work, nullptr)) {}
OutsideLockstep::~OutsideLockstep() { lockstep_work = outer_; }

}  // namespace muster::internal
