// The inputs that this process reads by name; see input_versions.h.
#pragma once

#include <set>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "muster/base/support/files/file_uses.h"
#include "muster/executors/data_resolver.h"

namespace muster::internal {

// The inputs that some clients have used. Not safe on several threads.
class UsedInputs {
 public:
  // While one lives, what its thread uses is added to `used`, unless that is null.
  class Scope {
   public:
    explicit Scope(UsedInputs* used);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    FileUseScope files_;
    UsedInputs* outer_;
  };

  // Tells the thread's scope, if there is one, that a reference is being resolved.
  static void NoteReference(const Computation& reference);

  void Merge(UsedInputs other);
  void Remove(const Computation& reference) { references_.erase(reference.digest()); }
  std::vector<Value> ToValues() const;

 private:
  std::set<FileUse> files_;
  absl::flat_hash_map<Digest, Computation> references_;
};

// (<T,...>@CLIENTS -> versions): this process's version of each input, as an encoded InputVersions.
// The placement only keeps the executors on the way from resolving the references.
inline constexpr std::string_view kIdentifyUri = "muster_identify";
absl::StatusOr<Value> Identify(const Value& inputs, const DataResolver* resolver,
                               std::string_view data_root, const CancelToken& cancel);

}  // namespace muster::internal
