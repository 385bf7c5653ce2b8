#include "muster/executors/composing/data_placement.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/container/flat_hash_set.h"

namespace muster::internal {
namespace {

bool Holds(const WorkerInfo& info, const std::string& numerics, int64_t offset) {
  const auto workers = info.by_numerics.find(numerics);
  return workers != info.by_numerics.end() && workers->second.copies[offset] > 0;
}

}  // namespace

std::vector<ClientGroup> GroupByHolders(const ClientRange& range, const Answers& answers,
                                        const std::string& numerics) {
  std::map<Children, size_t> index_of;
  std::vector<std::pair<Children, std::vector<int64_t>>> found;
  for (int64_t offset = 0; offset < range.count; ++offset) {
    Children holders;
    for (const Answer& answer : answers) {
      if (Holds(answer.info, numerics, offset)) holders.push_back(answer.child);
    }
    const auto [entry, added] = index_of.emplace(holders, found.size());
    if (added) found.push_back({std::move(holders), {}});
    found[entry->second].second.push_back(offset);
  }
  // If the data does not divide the clients, the blocks are those of any other run.
  if (found.size() == 1) return {ClientGroup(range, {}, found[0].first)};
  std::vector<ClientGroup> groups;
  for (auto& [holders, offsets] : found) {
    const ClientRange own{.total = std::ssize(offsets), .count = std::ssize(offsets)};
    groups.emplace_back(own, std::move(offsets), std::move(holders));
  }
  return groups;
}

std::vector<Value> FindReplicated(const Value& references, const WorkerInfo& info) {
  std::vector<Value> replicated;
  absl::flat_hash_set<Digest> seen;  // Clients may share a reference.
  for (size_t offset = 0; offset < references.elements().size(); ++offset) {
    int copies = 0;
    for (const auto& [numerics, workers] : info.by_numerics) copies += workers.copies[offset];
    if (copies < 2) continue;
    for (const Value& reference : references[offset].elements()) {
      if (seen.insert(reference.computation().digest()).second) replicated.push_back(reference);
    }
  }
  return replicated;
}

std::optional<IncompatibleClient> FindIncompatibleClient(int64_t num_clients,
                                                         const Answers& answers,
                                                         const std::string& numerics) {
  for (int64_t offset = 0; offset < num_clients; ++offset) {
    const auto holds = [&](const Answer& answer) { return Holds(answer.info, numerics, offset); };
    if (std::ranges::any_of(answers, holds)) continue;
    for (const Answer& answer : answers) {
      for (const auto& [other, workers] : answer.info.by_numerics) {
        if (workers.copies[offset] > 0)
          return IncompatibleClient{offset, answer.child->name(), other};
      }
    }
  }
  return std::nullopt;
}

}  // namespace muster::internal
