#include "muster/executors/eager/local_inputs.h"

#include <fnmatch.h>

#include <filesystem>
#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/files/data_root.h"
#include "muster/base/support/files/file_digest.h"
#include "muster/executors/passes/query_codec.h"
#include "muster/executors/support/passes/input_versions.h"

namespace muster::internal {
namespace {

namespace fs = std::filesystem;
using Version = InputVersions::Version;

constinit thread_local UsedInputs* recording = nullptr;

Version Absent(absl::Status reason) { return {.present = false, .content = std::move(reason)}; }

Version IdentifyReference(const Computation& reference, const DataResolver* resolver,
                          const CancelToken& cancel) try {
  const auto& data = *reference.As<Computation::Data>();
  if (resolver == nullptr || !resolver->Holds(data)) return Absent(NotFound("it is not held"));
  return {.content = resolver->Identify(data, reference.type(), cancel)};
} catch (...) {
  return {.content = StatusFromCurrentException()};
}

Version IdentifyFile(std::string_view root, std::string_view path, const CancelToken& cancel) {
  const absl::StatusOr<std::string> resolved = ResolveDataPath(root, path);
  if (!resolved.ok()) return Absent(resolved.status());
  // Whatever is read from a folder is an input of its own.
  std::error_code error;
  if (fs::is_directory(*resolved, error)) return {.content = Digest()};
  return {.content = DigestOfFile(*resolved, cancel)};
}

// As for a graph's own search, a folder that cannot be listed has no match.
Version IdentifySearch(std::string_view root, const fs::path& folder, const std::string& pattern) {
  std::set<std::string> names;
  if (const auto resolved = ResolveDataPath(root, folder.native()); resolved.ok()) {
    std::error_code error;
    for (fs::directory_iterator entry(*resolved, error), end; !error && entry != end;
         entry.increment(error)) {
      const fs::path name = entry->path().filename();
      if (fnmatch(pattern.c_str(), name.c_str(), 0) != 0) continue;
      if (ResolveDataPath(root, (folder / name).native()).ok()) names.insert(name);
    }
  }
  Digester digester;
  for (const std::string& name : names) digester.AddText(name);
  return {.content = digester.Finish()};
}

absl::StatusOr<Version> IdentifyOne(const Value& input, const DataResolver* resolver,
                                    std::string_view root, const CancelToken& cancel) {
  if (input.is_computation() && input.computation().As<Computation::Data>() != nullptr) {
    return IdentifyReference(input.computation(), resolver, cancel);
  }
  if (input.is_tensor() && input.tensor().dtype() == DType::kString) {
    const std::span texts = input.tensor().values<std::string>();
    if (texts.size() == 1) return IdentifyFile(root, texts[0], cancel);
    if (texts.size() == 2) return IdentifySearch(root, texts[0], texts[1]);
  }
  return InvalidArgument(kIdentifyUri, " takes references and paths, but got ",
                         Quote(input.ToString()));
}

}  // namespace

UsedInputs::Scope::Scope(UsedInputs* used)
    : files_(used != nullptr ? &used->files_ : nullptr), outer_(std::exchange(recording, used)) {}

UsedInputs::Scope::~Scope() { recording = outer_; }

void UsedInputs::NoteReference(const Computation& reference) {
  if (recording != nullptr) recording->references_.try_emplace(reference.digest(), reference);
}

void UsedInputs::Merge(UsedInputs other) {
  files_.merge(other.files_);
  references_.merge(other.references_);
}

std::vector<Value> UsedInputs::ToValues() const {
  std::vector<Value> inputs;
  for (const auto& [digest, reference] : references_) inputs.emplace_back(reference);
  for (const FileUse& use : files_) {
    inputs.emplace_back(use.pattern.empty() ? Tensor::Scalar(use.path)
                                            : Tensor::Vector<std::string>({use.path, use.pattern}));
  }
  return inputs;
}

absl::StatusOr<Value> Identify(const Value& inputs, const DataResolver* resolver,
                               std::string_view data_root, const CancelToken& cancel) {
  if (!inputs.is_federated() || !inputs.all_equal() || !inputs.member().is_tuple()) {
    return InvalidArgument(kIdentifyUri, " takes a tuple at all clients");
  }
  InputVersions versions;
  for (const Value& input : inputs.member().elements()) {
    MUSTER_ASSIGN_OR_RETURN(Version version, IdentifyOne(input, resolver, data_root, cancel));
    MUSTER_RETURN_IF_ERROR(cancel.status());
    version.workers = {""};
    versions.Add(input, version);
  }
  return EncodeVersions(versions);
}

}  // namespace muster::internal
