#include "muster/gpu/devices.h"

#include <mutex>
#include <utility>

#include "muster/base/status.h"
#include "muster/gpu/running/group_step.h"

namespace muster {
namespace {

class Gpu final : public Accelerator {
 public:
  Gpu(const std::shared_ptr<gpu::Driver>& driver, Settings settings)
      : Accelerator(std::move(settings)),
        memory_(std::make_shared<gpu::Memory>(driver, part_of_budget())) {}

  absl::StatusOr<std::shared_ptr<internal::DeviceStep>> Load(
      std::shared_ptr<const internal::StaticStep> step, std::vector<int> replaced,
      internal::Engine& engine) override {
    return gpu::LoadGroupStep(std::move(step), std::move(replaced), engine, memory_,
                              part_of_budget());
  }

  absl::Status Place(std::span<Tensor* const> tensors) override {
    const std::lock_guard lock(memory_->mutex());
    return memory_->Place(tensors);
  }

 private:
  const std::shared_ptr<gpu::Memory> memory_;
};

absl::StatusOr<gpu::Precision> ParsePrecision(std::string_view name) {
  if (name == "float32") return gpu::Precision::kFloat32;
  if (name == "tf32") return gpu::Precision::kTf32;
  if (name == "bfloat16") return gpu::Precision::kBFloat16;
  return InvalidArgument("the precision is float32, tf32 or bfloat16, and not ", Quote(name));
}

absl::StatusOr<gpu::DeviceInfo> FindDevice(std::string_view name) {
  const std::string full = Concat(name, name.find(':') == std::string_view::npos ? ":0" : "");
  const auto of_api =
      gpu::ListDevices(full.starts_with("cuda:") ? gpu::Api::kCuda : gpu::Api::kOpenCl);
  for (const gpu::DeviceInfo& device : of_api.value_or(std::vector<gpu::DeviceInfo>())) {
    if (device.Name() == full) return device;
  }
  std::vector<std::string> present = {"cpu"};
  for (const DeviceDescription& device : ListDevices().devices) {
    present.push_back(Concat(device.name, " (", device.model, ")"));
  }
  return NotFound("there is no device ", Quote(name), "; the devices are ", Join(present, ", "),
                  of_api.ok() ? "" : "; ", of_api.status().message());
}

}  // namespace

DeviceList ListDevices() {
  DeviceList list;
  for (const gpu::Api api : {gpu::Api::kCuda, gpu::Api::kOpenCl}) {
    const auto found = gpu::ListDevices(api);
    if (!found.ok()) list.problems.emplace_back(found.status().message());
    for (const gpu::DeviceInfo& device : found.value_or(std::vector<gpu::DeviceInfo>())) {
      list.devices.push_back({device.Name(), device.model, device.memory_bytes});
    }
  }
  return list;
}

absl::StatusOr<std::shared_ptr<Accelerator>> OpenDevice(std::string_view name,
                                                        const GpuOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(const gpu::Precision precision, ParsePrecision(options.precision));
  if (name == "cpu") {
    if (precision == gpu::Precision::kFloat32 && options.memory_budget == 0) return nullptr;
    return InvalidArgument("a precision and a budget of device memory are for a GPU, not the CPU");
  }
  MUSTER_ASSIGN_OR_RETURN(const gpu::DeviceInfo info, FindDevice(name));
  MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<gpu::Driver> driver,
                          gpu::OpenDriver(info, {precision, options.memory_budget}));
  // The budget decides the groups, and cuBLAS may sum in another order for another group.
  const size_t budget = driver->options().memory_budget;
  const Digest kind =
      Digester().AddText(info.model).AddText(info.version).AddNumber(budget).Finish();
  const std::string full = info.Name();
  return std::make_shared<Gpu>(
      driver, Accelerator::Settings{
                  .name = full,
                  .numerics = Concat(full.substr(0, full.find(':')), "-", options.precision, "-",
                                     kind.ToString().substr(0, 4)),
                  .memory_budget = budget,
                  .allow_cpu = options.allow_cpu});
}

}  // namespace muster
