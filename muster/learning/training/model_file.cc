// docs/reference/file-format.md describes the fields.
#include "muster/learning/model_file.h"

#include <array>

#include "muster/base/status.h"
#include "muster/base/support/files/file_system.h"
#include "muster/data/support/table.h"
#include "muster/serialization/file.h"
#include "muster/serialization/wire.h"

namespace muster {
namespace {

constexpr const char* kFormat = "muster model";
constexpr int64_t kVersion = 1;

struct OptionalPart {
  const char* name;
  std::optional<Computation> Model::* member;
};
constexpr auto kOptionalParts =
    std::to_array<OptionalPart>({{"evaluate", &Model::evaluate},
                                 {"to_state_dict", &Model::to_state_dict},
                                 {"from_state_dict", &Model::from_state_dict}});

absl::StatusOr<Value> Part(const Value& record, std::string_view name, Value::Kind kind) {
  const Value* const part = record.Find(name);
  if (part != nullptr && part->kind() == kind) return *part;
  return InvalidArgument("the model has no valid ", Quote(name));
}

template <typename T>
absl::StatusOr<T> ScalarPart(const Value& record, std::string_view name) {
  MUSTER_ASSIGN_OR_RETURN(const Value part, Part(record, name, Value::Kind::kTensor));
  MUSTER_RETURN_IF_ERROR(Annotate(part.CheckType(Type::Tensor(kDTypeOf<T>)), "the model's ", name));
  return part.tensor().scalar<T>();
}

absl::StatusOr<Model> Decode(const Value& record) {
  using enum Value::Kind;
  if (!IsSavedModel(record)) {
    return InvalidArgument("it holds a ", record.is_computation() ? "computation" : "value",
                           ", and not a model that muster.torch.save or SaveModel wrote");
  }
  MUSTER_ASSIGN_OR_RETURN(const int64_t version, ScalarPart<int64_t>(record, "version"));
  if (version != kVersion) {
    return Unimplemented("the model has version ", version, ", and this Muster reads ", kVersion);
  }
  MUSTER_ASSIGN_OR_RETURN(const Value step, Part(record, "step", kComputation));
  Model model{.step = step.computation()};
  MUSTER_ASSIGN_OR_RETURN(model.name, ScalarPart<std::string>(record, "name"));
  MUSTER_ASSIGN_OR_RETURN(model.tensors.weights, Part(record, "weights", kTuple));
  MUSTER_ASSIGN_OR_RETURN(model.tensors.buffers, Part(record, "buffers", kTuple));
  MUSTER_ASSIGN_OR_RETURN(model.tensors.frozen, Part(record, "frozen", kTuple));
  MUSTER_ASSIGN_OR_RETURN(const std::string batch, ScalarPart<std::string>(record, "batch"));
  MUSTER_ASSIGN_OR_RETURN(model.batch, ParseTypeProto(batch));
  for (const auto& [name, member] : kOptionalParts) {
    if (record.Find(name) == nullptr) continue;
    MUSTER_ASSIGN_OR_RETURN(const Value part, Part(record, name, kComputation));
    model.*member = part.computation();
  }
  MUSTER_RETURN_IF_ERROR(model.Check());
  return model;
}

// What torch.save, numpy.savez and safetensors write is easily taken for a model.
bool HoldsWeightsAlone(const std::string& path) {
  constexpr size_t kSafetensorsHeader = 8;
  const std::string start = internal::ReadStartOfFile(path, kSafetensorsHeader + 2);
  return internal::IsZipArchive(start) || start.find("{\"") == kSafetensorsHeader;
}

}  // namespace

bool IsSavedModel(const Value& value) {
  const Value* const format = value.is_tuple() ? value.Find("format") : nullptr;
  return format != nullptr && *format == Value(kFormat);
}

absl::Status SaveModel(const std::string& path, const Model& model) {
  MUSTER_RETURN_IF_ERROR(model.Check());
  MUSTER_ASSIGN_OR_RETURN(const std::string batch, SerializeTypeProto(model.batch));
  const ModelTensors& tensors = model.tensors;
  std::vector<Value> parts = {kFormat,         kVersion,       model.name, tensors.weights,
                              tensors.buffers, tensors.frozen, batch,      model.step};
  std::vector<std::string> names = {"format",  "version", "name",  "weights",
                                    "buffers", "frozen",  "batch", "step"};
  for (const auto& [name, member] : kOptionalParts) {
    if (!(model.*member)) continue;
    parts.emplace_back(*(model.*member));
    names.emplace_back(name);
  }
  return SaveValue(path, Value::Tuple(std::move(parts), std::move(names)));
}

absl::StatusOr<Model> LoadModel(const std::string& path) {
  const absl::StatusOr<Value> record = LoadValue(path);
  if (absl::IsInvalidArgument(record.status()) && HoldsWeightsAlone(path)) {
    return InvalidArgument(
        Quote(path), " is in another program's format; write the model with muster.torch.save");
  }
  MUSTER_RETURN_IF_ERROR(record.status());
  absl::StatusOr<Model> model = Decode(*record);
  MUSTER_RETURN_IF_ERROR(Annotate(model.status(), "file ", Quote(path)));
  return model;
}

}  // namespace muster
