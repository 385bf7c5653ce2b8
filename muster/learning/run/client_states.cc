#include "muster/learning/run/client_states.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/files/output_file.h"
#include "muster/base/support/mix.h"
#include "muster/learning/round/trees.h"
#include "muster/learning/support/outputs.h"

namespace muster::internal {
namespace {

// About what a tensor in memory takes besides its elements.
constexpr int64_t kTensorOverhead = 256;

uint64_t ChecksumOf(const std::vector<Tensor>& tensors) {
  uint64_t checksum = 0;
  for (const Tensor& tensor : tensors) checksum = Mix(checksum, tensor.ComputeDigest().low);
  return checksum;
}

// On many systems /tmp is memory.
std::string TemporaryFolder() {
  const char* const chosen = std::getenv("TMPDIR");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

}  // namespace

ClientStates::ClientStates(Value first, std::string folder, int64_t memory)
    : first_(std::move(first)),
      first_tensors_(Flatten(first_)),
      type_(TypeOf(first_)),
      state_bytes_(ByteSize(type_)),
      folder_(std::move(folder)),
      memory_slots_(folder_.empty() && !empty()
                        ? memory / (state_bytes_ + kTensorOverhead * std::ssize(first_tensors_))
                        : 0) {}

absl::Status ClientStates::OpenFile() {
  if (file_) return absl::OkStatus();
  const bool temporary = folder_.empty();
  path_ = temporary ? TemporaryFolder() + "/muster-states-XXXXXX"
                    : Concat(folder_, "/", kClientStatesFile);
  const int descriptor = temporary ? mkostemp(path_.data(), O_CLOEXEC)
                                   : open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) return FileFailure("open", path_, errno);
  if (temporary) unlink(path_.c_str());
  file_ = {fdopen(descriptor, "r+"), std::fclose};
  if (file_) return absl::OkStatus();
  const int error = errno;
  close(descriptor);
  return FileFailure("open", path_, error);
}

absl::StatusOr<Value> ClientStates::Get(int64_t client) const {
  const auto found = current_.find(client);
  if (found == current_.end()) return first_;
  const Entry& entry = found->second;
  if (entry.slot < memory_slots_) return memory_[entry.slot];

  std::FILE* const file = file_.get();
  if (fseeko(file, OffsetOf(entry.slot), SEEK_SET) != 0) return FileFailure("read", path_, errno);
  std::vector<Tensor> tensors;
  bool whole = true;
  for (const Tensor& like : first_tensors_) {
    MUSTER_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(like.dtype(), like.shape()));
    whole &= std::fread(tensor.mutable_bytes(), 1, tensor.byte_size(), file) == tensor.byte_size();
    tensors.push_back(std::move(tensor));
  }
  if (whole && ChecksumOf(tensors) == entry.checksum) return Unflatten(type_, tensors);
  return Error(absl::StatusCode::kDataLoss, "the state of client ", client, " in ", Quote(path_),
               " is damaged");
}

absl::Status ClientStates::Stage(int64_t client, Value state) {
  Entry& entry = staged_[client];
  entry.slot = free_.empty() ? slots_++ : free_.extract(free_.begin()).value();
  if (entry.slot < memory_slots_) {
    if (entry.slot >= std::ssize(memory_)) memory_.resize(entry.slot + 1);
    memory_[entry.slot] = std::move(state);
    return absl::OkStatus();
  }

  MUSTER_RETURN_IF_ERROR(OpenFile());
  std::FILE* const file = file_.get();
  const std::vector<Tensor> tensors = Flatten(state);
  entry.checksum = ChecksumOf(tensors);
  bool written = fseeko(file, OffsetOf(entry.slot), SEEK_SET) == 0;
  for (const Tensor& tensor : tensors) {
    written =
        written && std::fwrite(tensor.bytes(), 1, tensor.byte_size(), file) == tensor.byte_size();
  }
  if (written && std::fflush(file) == 0) return absl::OkStatus();
  return FileFailure("write clients' states to", path_, errno);
}

void ClientStates::Free(int64_t slot) {
  if (slot < std::ssize(memory_)) memory_[slot] = {};
  free_.insert(slot);
}

void ClientStates::Commit() {
  for (const auto& [client, entry] : std::exchange(staged_, {})) {
    const auto [place, is_new] = current_.try_emplace(client, entry);
    if (is_new) continue;
    const int64_t old = std::exchange(place->second, entry).slot;
    if (folder_.empty()) {
      Free(old);
    } else {
      replaced_.push_back(old);
    }
  }
}

void ClientStates::Abandon() {
  for (const auto& [client, entry] : std::exchange(staged_, {})) Free(entry.slot);
}

// The index is <entries=int64[entry,3],replaced=int64[slot]>, with a client, a slot and a checksum
// in each entry.
absl::StatusOr<Value> ClientStates::Sync() {
  if (file_ && fdatasync(fileno(file_.get())) != 0) return FileFailure("write", path_, errno);
  std::vector<int64_t> numbers;
  for (const auto& [client, entry] : current_) {
    numbers.insert(numbers.end(), {client, entry.slot, static_cast<int64_t>(entry.checksum)});
  }
  MUSTER_ASSIGN_OR_RETURN(const Tensor entries,
                          Tensor::Vector<int64_t>(numbers).Reshaped({std::ssize(current_), 3}));
  return Value::Tuple({entries, Tensor::Vector<int64_t>(replaced_)}, {"entries", "replaced"});
}

void ClientStates::OnSaved() {
  for (const int64_t slot : expiring_) Free(slot);
  expiring_ = std::exchange(replaced_, {});
}

absl::Status ClientStates::Restore(const Value& index, int64_t clients) {
  MUSTER_RETURN_IF_ERROR(index.CheckType(
      Type::Tuple({Type::Tensor(DType::kInt64, {-1, 3}), Type::Tensor(DType::kInt64, {-1})},
                  {"entries", "replaced"})));
  const std::span<const int64_t> numbers = index[0].tensor().values<int64_t>();
  if (numbers.empty()) return absl::OkStatus();
  const std::span<const int64_t> replaced = index[1].tensor().values<int64_t>();
  expiring_.assign(replaced.begin(), replaced.end());
  std::set<int64_t> used(replaced.begin(), replaced.end());
  for (size_t i = 0; i < numbers.size(); i += 3) {
    current_[numbers[i]] = {numbers[i + 1], static_cast<uint64_t>(numbers[i + 2])};
    used.insert(numbers[i + 1]);
  }
  MUSTER_RETURN_IF_ERROR(OpenFile());
  const int64_t size = lseek(fileno(file_.get()), 0, SEEK_END);
  const int64_t room = state_bytes_ > 0 ? size / state_bytes_ : 4 * clients;
  if (*used.begin() < 0 || *used.rbegin() >= room) {
    return Error(absl::StatusCode::kDataLoss, "the clients' states in ", Quote(path_),
                 " are missing or cut short");
  }
  slots_ = *used.rbegin() + 1;
  for (int64_t slot = 0; slot < slots_; ++slot) {
    if (!used.contains(slot)) free_.insert(slot);
  }
  return absl::OkStatus();
}

}  // namespace muster::internal
