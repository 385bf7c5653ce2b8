// From a ClientData to the batches that a round takes.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/learning/trainer.h"

namespace muster::internal {

// The columns, loaded if need be, with the batch's names. Fails with INVALID_ARGUMENT, naming the
// column, unless they fit the batch's type and have one number of rows.
absl::StatusOr<Value> ColumnsOf(const ClientData& data, const Type& batch);

int64_t RowsOf(const Value& columns);

// As in "client 3" or "client 'oslo'".
std::string DescribeClient(const ClientData& data, int64_t position);

// The training data of all the clients.
class ClientBatches {
 public:
  // Checks the data that is in memory.
  static absl::StatusOr<ClientBatches> Create(std::vector<ClientData> clients, const Type& batch,
                                              int64_t batch_size);

  int64_t size() const { return std::ssize(clients_); }
  bool has_loaders() const { return has_loaders_; }
  const ClientData& operator[](int64_t client) const { return clients_[client]; }

  // A sequence, or a reference to one.
  absl::StatusOr<Value> Get(int64_t client) const;

  // The sequences of the clients whose data is in memory, and the empty tuple for the others.
  const std::vector<Value>& in_memory() const { return sequences_; }

  // Of the clients' names and rows, and of all the data that is in memory.
  Digest ComputeDigest() const;

 private:
  std::vector<ClientData> clients_;  // With `rows` set if they are in memory.
  std::vector<Value> sequences_;
  Type batch_;
  Type sequence_type_;
  int64_t batch_size_ = 0;
  bool has_loaders_ = false;
};

}  // namespace muster::internal
