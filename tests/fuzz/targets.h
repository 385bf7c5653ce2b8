// What the fuzzers feed their inputs to. See README.md.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "tests/kernels/golden.h"

namespace muster::testing {

struct FuzzTarget {
  std::string_view name;

  // Gives Muster's refusal of the input, if any; work that outlasts `patience` is cancelled. Aborts
  // if Muster breaks a promise.
  absl::Status (*run)(std::string_view input, absl::Duration patience);

  // If not null, changes an input by its structure.
  std::string (*mutate)(std::string_view input, uint64_t seed) = nullptr;
};

std::vector<FuzzTarget> ParserTargets();
std::vector<FuzzTarget> FileTargets();
std::vector<FuzzTarget> SecureSumTargets();
FuzzTarget KernelTarget();
FuzzTarget RpcTarget();
FuzzTarget ClusterTarget();
FuzzTarget SiteTarget();
FuzzTarget SiteDataTarget();

inline std::vector<FuzzTarget> AllFuzzTargets() {
  std::vector<FuzzTarget> all = ParserTargets();
  for (const FuzzTarget& target : FileTargets()) all.push_back(target);
  for (const FuzzTarget& target : SecureSumTargets()) all.push_back(target);
  all.insert(all.end(),
             {KernelTarget(), RpcTarget(), ClusterTarget(), SiteTarget(), SiteDataTarget()});
  return all;
}

// Aborts, with the promise, unless it holds.
void Expect(bool holds, std::string_view promise);

// Inputs that their targets accept.
std::string KernelInput(const GoldenCase& golden);
std::vector<std::string> RpcSeeds();
std::vector<std::string> ClusterSeeds();
std::vector<std::string> SiteSeeds();
std::vector<std::string> SiteDataSeeds();
std::vector<std::string> SecureMessageSeeds();
std::vector<std::string> SecureSumSeeds();

// Inputs that ask the worker to dial `peer`: as a master, and as a task.
std::vector<std::string> ClusterInputsThatName(const std::string& peer);

// Tells the worker that it is one of `tasks` tasks, and that each other has `cpus` devices.
std::string ClusterInputWithDevices(int tasks, int cpus);

}  // namespace muster::testing
