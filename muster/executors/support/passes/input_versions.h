// What the workers of a pool have under the names that they share.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "muster/values/value.h"

namespace muster::internal {

// An input is something that a worker reads by name. As a value it is a reference to data, the path
// of a file as a string, or a vector of two strings: a folder and a pattern to search it for.
std::string DescribeInput(const Value& input);

// For some inputs, each distinct version that a worker has reported.
class InputVersions {
 public:
  struct Version {
    bool present = true;
    // An error tells why the input is not present, or why it could not be read.
    absl::StatusOr<Digest> content = Digest();
    std::set<std::string> workers;  // The first few by name. A worker calls itself "".
  };
  struct Entry {
    Value input;
    std::vector<Version> versions;
  };

  void Add(const Value& input, const Version& version);

  // Adds what a child has reported. With an empty name, the workers keep theirs.
  void Merge(const InputVersions& other, std::string_view child = {});

  const absl::flat_hash_map<Digest, Entry>& entries() const { return entries_; }
  bool empty() const { return entries_.empty(); }
  std::vector<Value> Inputs() const;

  // Fails with FAILED_PRECONDITION, naming the workers, if an input has several versions; or with a
  // worker's error if it could not read one. Lacking an input counts as a version of it only if
  // `all_must_have`. The order in which versions were added does not change the error.
  absl::Status CheckAgreement(bool all_must_have) const;

 private:
  absl::flat_hash_map<Digest, Entry> entries_;
};

}  // namespace muster::internal
