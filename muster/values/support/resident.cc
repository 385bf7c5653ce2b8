#include "muster/values/support/resident.h"

#include <algorithm>
#include <mutex>
#include <set>
#include <utility>

namespace muster::internal {
namespace {

// A smaller tensor costs no more to send than its name does. It may also hold its elements inline,
// and then has no lasting address.
constexpr size_t kSmallestResident = 64;

using Place = std::pair<const std::byte*, size_t>;

struct Owner {
  std::vector<Value> values;  // While they are held, nothing else can lie in their places.
  std::set<Place> places;
};

struct Owners {
  std::mutex mutex;
  std::vector<std::weak_ptr<const Owner>> all;
};

Owners& ProcessOwners() {
  static auto* const owners = new Owners;
  return *owners;
}

std::vector<std::shared_ptr<const Owner>> LiveOwners() {
  std::vector<std::shared_ptr<const Owner>> live;
  const std::lock_guard lock(ProcessOwners().mutex);
  for (const auto& owner : ProcessOwners().all) {
    if (auto locked = owner.lock()) live.push_back(std::move(locked));
  }
  return live;
}

void AddPlaces(const Tensor& tensor, std::vector<Place>& places) {
  if (tensor.byte_size() >= kSmallestResident)
    places.emplace_back(tensor.bytes(), tensor.byte_size());
}

void AddPlaces(const Value& value, std::vector<Place>& places) {
  if (value.is_tensor()) AddPlaces(value.tensor(), places);
  if (value.is_sequence()) {
    for (const Tensor& tensor : value.sequence().bound()) AddPlaces(tensor, places);
  }
  if (value.is_tuple()) {
    for (const Value& element : value.elements()) AddPlaces(element, places);
  }
}

void Outline(const Tensor& tensor, Digester& digester) {
  if (tensor.byte_size() < kSmallestResident) {
    digester.AddDigest(tensor.ComputeDigest(HashFunction::kSha256));
    return;
  }
  digester.AddNumber(reinterpret_cast<uintptr_t>(tensor.bytes()));
  digester.AddNumber(static_cast<uint64_t>(tensor.dtype())).AddNumber(tensor.rank());
  for (const int64_t size : tensor.shape()) digester.AddNumber(size);
}

// Digests the value with the address of each large tensor in place of its elements.
void Outline(const Value& value, Digester& digester) {
  digester.AddNumber(static_cast<uint64_t>(value.kind()));
  if (value.is_tensor()) {
    Outline(value.tensor(), digester);
  } else if (value.is_sequence()) {
    const Sequence& sequence = value.sequence();
    digester.AddDigest(sequence.graph().digest());
    digester.AddDigest(sequence.element_type().value_or(Type()).digest());
    for (const Tensor& tensor : sequence.bound()) Outline(tensor, digester);
  } else if (value.is_tuple()) {
    digester.AddNumber(value.elements().size());
    for (size_t i = 0; i < value.elements().size(); ++i) {
      Outline(value[i], digester.AddText(value.names()[i]));
    }
  } else {
    digester.AddDigest(value.ComputeDigest(HashFunction::kSha256));
  }
}

}  // namespace

std::shared_ptr<const void> MakeResident(std::vector<Value> values) {
  std::vector<Place> places;
  for (const Value& value : values) AddPlaces(value, places);
  const auto owner =
      std::make_shared<const Owner>(Owner{std::move(values), {places.begin(), places.end()}});
  const std::lock_guard lock(ProcessOwners().mutex);
  std::erase_if(ProcessOwners().all, [](const auto& other) { return other.expired(); });
  ProcessOwners().all.push_back(owner);
  return owner;
}

std::optional<ResidentKey> FindResident(const Value& value) {
  std::vector<Place> places;
  AddPlaces(value, places);
  if (places.empty()) return std::nullopt;
  for (const std::shared_ptr<const Owner>& owner : LiveOwners()) {
    const auto is_declared = [&](const Place& place) { return owner->places.contains(place); };
    if (!std::ranges::all_of(places, is_declared)) continue;
    Digester digester;
    Outline(value, digester);
    return ResidentKey{owner, digester.Finish()};
  }
  return std::nullopt;
}

std::optional<ResidentTensor> FindResidentAround(std::span<const std::byte> elements) {
  for (const std::shared_ptr<const Owner>& owner : LiveOwners()) {
    auto next = owner->places.upper_bound({elements.data(), SIZE_MAX});
    if (next == owner->places.begin()) continue;
    const auto [start, size] = *--next;
    const auto before = static_cast<size_t>(elements.data() - start);
    if (before + elements.size() <= size) return ResidentTensor{owner, {start, size}};
  }
  return std::nullopt;
}

}  // namespace muster::internal
