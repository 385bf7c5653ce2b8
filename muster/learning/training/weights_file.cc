#include "muster/learning/weights_file.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "muster/base/status.h"
#include "muster/base/support/files/file_system.h"
#include "muster/base/support/log.h"
#include "muster/data/support/npz.h"
#include "muster/data/support/numbers.h"
#include "muster/data/support/safetensors.h"
#include "muster/data/support/table.h"
#include "muster/learning/support/weights_format.h"

namespace muster {
namespace {

using Json = nlohmann::json;
using Texts = std::map<std::string, std::string>;

constexpr size_t kMostNamed = 6;

// Each part as a JSON list, under a name such as "encoding/offset". Safetensors keeps only texts
// beside the tensors, since load_state_dict refuses a tensor that is not the model's.
Texts EncodingAsTexts(const Value& encoding) {
  Texts texts;
  for (size_t i = 0; i < encoding.elements().size(); ++i) {
    const Tensor& part = encoding[i].tensor();
    const auto list = [&]<typename T>() {
      return Json(std::vector(part.values<T>().begin(), part.values<T>().end()));
    };
    Json json;
    if (part.dtype() == DType::kString) json = list.operator()<std::string>();
    if (part.dtype() == DType::kInt64) json = list.operator()<int64_t>();
    if (part.dtype() == DType::kFloat64) json = list.operator()<double>();
    texts[Concat("encoding/", encoding.names()[i])] =
        json.dump(-1, ' ', false, Json::error_handler_t::replace);
  }
  return texts;
}

// An .npz file has such weights in Muster's own layout, and any others as a state_dict.
bool HasNestedWeights(const Model& model) {
  const Value& weights = model.tensors.weights;
  return !weights.is_tuple() || (!weights.elements().empty() && !weights.names().any()) ||
         std::ranges::any_of(weights.elements(), &Value::is_tuple);
}

struct StoredWeights {
  std::map<std::string, Tensor> tensors;
  Texts encoding;
  bool is_own_npz = false;  // Whether SaveWeights wrote it as an .npz file.
};

absl::StatusOr<StoredWeights> DecodeArrays(std::string_view bytes) {
  MUSTER_ASSIGN_OR_RETURN(const auto entries, internal::DecodeNpz(bytes, internal::kMaxTableBytes));
  if (entries.empty()) {
    return InvalidArgument(
        "it has no NumPy arrays; for PyTorch's weights write "
        "safetensors.torch.save_model(model, path)");
  }
  StoredWeights stored;
  for (const auto& [path, array] : entries) {
    MUSTER_RETURN_IF_ERROR(Annotate(array.status(), "the array ", Quote(path)));
    absl::string_view rest = path;
    if (absl::ConsumePrefix(&rest, "encoding/")) {
      stored.encoding.merge(EncodingAsTexts(Value::Tuple({*array}, {std::string(rest)})));
      continue;
    }
    for (const char* const prefix : {"weights/", "buffers/", "frozen/"}) {
      if (!absl::ConsumePrefix(&rest, prefix)) continue;
      stored.is_own_npz = true;
      break;
    }
    std::string name(rest);
    std::ranges::replace(name, '/', '.');
    stored.tensors[name] = *array;
  }
  return stored;
}

absl::StatusOr<StoredWeights> Decode(std::string bytes) {
  if (internal::IsZipArchive(bytes)) return DecodeArrays(bytes);
  MUSTER_ASSIGN_OR_RETURN(internal::Safetensors content,
                          internal::DecodeSafetensors(std::move(bytes)));
  StoredWeights stored{.encoding = std::move(content.metadata)};
  for (size_t i = 0; i < content.tensors.elements().size(); ++i) {
    stored.tensors.emplace(content.tensors.names()[i], content.tensors[i].tensor());
  }
  return stored;
}

// safetensors refuses to write a tensor twice, so its users keep one name of a tied weight. The
// model's own state_dict shows the ties, as entries that share their memory.
void AddTiedWeights(const Value& own, std::map<std::string, Tensor>& tensors) {
  std::map<const std::byte*, Tensor> given;
  for (const bool adding : {false, true}) {
    for (size_t i = 0; i < own.elements().size(); ++i) {
      const std::string name(own.names()[i]);
      const std::byte* const memory = own[i].tensor().bytes();
      if (!adding && tensors.contains(name)) given[memory] = tensors[name];
      if (adding && given.contains(memory)) tensors.try_emplace(name, given[memory]);
    }
  }
}

bool IsFinite(const Tensor& tensor) {
  if (!IsFloating(tensor.dtype())) return true;
  const internal::Numbers values(tensor);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!std::isfinite(values[i])) return false;
  }
  return true;
}

absl::Status CheckFits(const Value& own, const std::map<std::string, Tensor>& tensors) {
  std::vector<std::string> missing;
  std::vector<std::string> extra;
  std::vector<std::string> unfit;
  for (size_t i = 0; i < own.elements().size(); ++i) {
    const Tensor& wanted = own[i].tensor();
    const std::string name = Quote(own.names()[i]);
    const auto found = tensors.find(std::string(own.names()[i]));
    if (found == tensors.end()) {
      missing.push_back(name);
    } else if (const Tensor& given = found->second;
               given.shape() != wanted.shape() ||
               (given.dtype() != wanted.dtype() &&
                !(IsFloating(given.dtype()) && IsFloating(wanted.dtype())))) {
      unfit.push_back(Concat(name, " is ", given.TypeString(), " and not ", wanted.TypeString()));
    } else if (!IsFinite(given) && IsFinite(wanted)) {  // An attention mask holds infinities.
      unfit.push_back(name + " is not finite");
    }
  }
  for (const auto& [name, tensor] : tensors) {
    if (!own.Find(name)) extra.push_back(Quote(name));
  }
  std::vector<std::string> faults;
  const auto add = [&](std::string_view start, std::span<const std::string> items) {
    if (items.empty()) return;
    const size_t named = std::min(items.size(), kMostNamed);
    faults.push_back(
        Concat(start, Join(items.first(named), ", "),
               named < items.size() ? Concat(" and ", items.size() - named, " more") : ""));
  };
  add("it lacks ", missing);
  add("the model has no ", extra);
  add("", unfit);
  return faults.empty() ? absl::OkStatus() : InvalidArgument(Join(faults, "; "));
}

void WarnOfOtherEncoding(const std::string& path, const Texts& stored, const Value& encoding) {
  std::vector<std::string> differing;
  for (const auto& [name, text] : EncodingAsTexts(encoding)) {
    const auto found = stored.find(name);
    if (found != stored.end() && found->second != text) differing.push_back(name);
  }
  if (differing.empty()) return;
  internal::LogWarning(Quote(path), " was trained on data that was encoded differently, in ",
                       Join(differing, " and "));
}

absl::StatusOr<ModelTensors> Load(const std::string& path, std::string bytes, Model model,
                                  const Value& encoding) {
  MUSTER_ASSIGN_OR_RETURN(StoredWeights stored, Decode(std::move(bytes)));
  if (stored.is_own_npz && HasNestedWeights(model))
    model.to_state_dict = model.from_state_dict = std::nullopt;
  MUSTER_ASSIGN_OR_RETURN(const Value own, ToStateDict(model, model.tensors));
  AddTiedWeights(own, stored.tensors);
  MUSTER_RETURN_IF_ERROR(CheckFits(own, stored.tensors));
  WarnOfOtherEncoding(path, stored.encoding, encoding);
  std::vector<Value> ordered;
  for (size_t i = 0; i < own.elements().size(); ++i) {
    ordered.emplace_back(stored.tensors[std::string(own.names()[i])]);
  }
  return FromStateDict(model, Value::Tuple(std::move(ordered), own.names()));
}

}  // namespace

internal::FileFormat internal::WeightsFormat(const std::filesystem::path& path) {
  // A ZIP archive starts with the name of its first entry.
  const bool is_safetensors = absl::AsciiStrToLower(path.extension().string()) == ".safetensors";
  return is_safetensors ? FileFormat{".safetensors", "__metadata__"}
                        : FileFormat{".npz", "weights"};
}

absl::Status SaveWeights(const std::string& path, const Model& model, const ModelTensors& tensors,
                         const Value& encoding) {
  MUSTER_RETURN_IF_ERROR(internal::CheckExtension(path, internal::WeightsFormat(path).extension));
  const bool is_npz = internal::WeightsFormat(path).extension == ".npz";
  if (is_npz && HasNestedWeights(model)) {
    return internal::WriteNpz(
        Value::Tuple({tensors.weights, tensors.buffers, tensors.frozen, encoding},
                     {"weights", "buffers", "frozen", "encoding"}),
        path);
  }
  MUSTER_ASSIGN_OR_RETURN(Value state_dict, ToStateDict(model, tensors));
  if (is_npz)
    return internal::WriteNpz(Value::Tuple({state_dict, encoding}, {"weights", "encoding"}), path);
  Texts metadata = EncodingAsTexts(encoding);
  metadata["format"] = "pt";  // Transformers refuses a file without it.
  return internal::WriteSafetensors({std::move(state_dict), std::move(metadata)}, path);
}

absl::StatusOr<ModelTensors> LoadWeights(const std::string& path, const Model& model,
                                         const Value& encoding) try {
  MUSTER_ASSIGN_OR_RETURN(std::string bytes, internal::ReadWholeFile(path));
  absl::StatusOr<ModelTensors> tensors = Load(path, std::move(bytes), model, encoding);
  if (tensors.ok()) return tensors;
  return Error(tensors.status().code(), "cannot take the weights in ", Quote(path), ": ",
               tensors.status().message());
} catch (const std::bad_alloc&) {
  return ResourceExhausted(Quote(path), " does not fit in memory");
}

}  // namespace muster
