#include "muster/builder/devices.h"

#include "muster/builder/internal/graph_writer.h"
#include "muster/builder/internal/operands.h"
#include "muster/builder/internal/trace.h"
#include "muster/types/device_name.h"

namespace muster {
namespace {

// A malformed name is kept as it is, for AddOperation to refuse.
std::string Nested(std::string_view inner, const std::string& outer) {
  const absl::StatusOr<DeviceName> own = DeviceName::Parse(inner);
  const absl::StatusOr<DeviceName> around = DeviceName::Parse(outer);
  if (!around.ok()) return outer;
  return own.ok() ? own->FilledFrom(*around).ToString() : std::string(inner);
}

Expr CallAt(const Expr& target, const std::optional<Expr>& argument, const Body& function) {
  constexpr std::string_view kOp = "RemoteCall";
  const Expr name = internal::Conform(kOp, "the target", target, Type::Tensor(DType::kString));
  MUSTER_RETURN_IF_ERROR(name.status());
  std::optional<Type> parameter;
  if (argument) {
    MUSTER_RETURN_IF_ERROR(argument->status());
    parameter = argument->type();
    MUSTER_RETURN_IF_ERROR(internal::CheckLeaves(kOp, *parameter, internal::kAnyDType));
  }
  MUSTER_ASSIGN_OR_RETURN(const internal::TracedBody body,
                          internal::TraceBody(kOp, parameter, function));
  MUSTER_RETURN_IF_ERROR(body.CheckIsGraph(kOp));
  MUSTER_RETURN_IF_ERROR(internal::CheckLeaves(kOp, body.result.type(), internal::kAnyDType));
  if (!internal::CheckLeaves(kOp, internal::TupleOfWires(body.captures).type(), internal::kAnyDType)
           .ok()) {
    return InvalidArgument(
        "RemoteCall: only tensors can travel, not a sequence, variable, queue or iterator; declare "
        "it in the function, or pass an iterator's Handle");
  }
  const std::vector<internal::Wire> inputs =
      internal::Joined(internal::WiresOf(argument.value_or(Expr())), body.captures);
  const std::vector<internal::Wire> results = internal::WiresOf(body.result);
  internal::OperationSpec spec{
      .op = std::string(kOp),
      .attrs = {{"Tin", internal::DTypesAttr(inputs)}, {"Tout", internal::DTypesAttr(results)}},
      .inputs = internal::Joined(internal::WiresOf(name), inputs),
      .constants = internal::ConstantsOf({&body, 1}),
      .result = body.result.type(),
      .purity = std::max(body.purity(), internal::Purity::kRandom)};
  MUSTER_ASSIGN_OR_RETURN(
      spec.attrs["f"],
      internal::WriteFunction(internal::Joined(body.parameter_wires(), body.captures), results,
                              body.effects, spec.library));
  return internal::AddOperation(std::move(spec));
}

}  // namespace

DeviceScope::DeviceScope(std::string_view device) : outer_(internal::ScopedDevice()) {
  internal::ScopedDevice() = Nested(device, outer_);
}

DeviceScope::~DeviceScope() { internal::ScopedDevice() = std::move(outer_); }

Expr OnDevice(std::string_view device, const Body& body) {
  const DeviceScope scope(device);
  return internal::ApplyBody("OnDevice", body, std::nullopt);
}

Expr RemoteCall(const Expr& target, const Expr& argument, const Body& function) {
  return CallAt(target, argument, function);
}

Expr RemoteCall(const Expr& target, const Body& function) {
  return CallAt(target, std::nullopt, function);
}

}  // namespace muster
