#include "muster/learning/run/client_data.h"

#include <utility>

#include "muster/base/status.h"
#include "muster/learning/round/trees.h"

namespace muster::internal {
namespace {

absl::Status ExplainMisfit(const Value& columns, const Type& batch, absl::Status general) {
  const std::vector<Tensor> given = Flatten(columns);
  const std::vector<Type> wanted = batch.Leaves();
  if (given.size() != wanted.size()) {
    return InvalidArgument("the data has ", given.size(), " columns, but the model takes ",
                           wanted.size());
  }
  for (size_t i = 0; i < given.size(); ++i) {
    if (Value(given[i]).CheckType(wanted[i]).ok()) continue;
    return InvalidArgument("the column ", Quote(LeafNames(batch)[i]), " is ", given[i].TypeString(),
                           ", but the model takes ", wanted[i]);
  }
  return general;
}

}  // namespace

absl::StatusOr<Value> ColumnsOf(const ClientData& data, const Type& batch) {
  if (data.reference) return InvalidArgument("only training data can stay on the workers");
  MUSTER_ASSIGN_OR_RETURN(Value columns, data.load ? data.load() : data.columns);
  if (absl::Status fits = columns.CheckType(batch); !fits.ok()) {
    return ExplainMisfit(columns, batch, std::move(fits));
  }
  const std::vector<Tensor> leaves = Flatten(columns);
  if (leaves.size() != batch.Leaves().size()) return InvalidArgument("columns must be tensors");
  for (size_t i = 1; i < leaves.size(); ++i) {
    if (leaves[i].dim(0) == leaves[0].dim(0)) continue;
    const std::vector<std::string> names = LeafNames(batch);
    return InvalidArgument("the columns differ in length: ", Quote(names[0]), " has ",
                           leaves[0].dim(0), " rows, and ", Quote(names[i]), " has ",
                           leaves[i].dim(0));
  }
  if (data.rows.value_or(leaves[0].dim(0)) != leaves[0].dim(0)) {
    return InvalidArgument("the data has ", leaves[0].dim(0), " rows, and was said to have ",
                           *data.rows);
  }
  return Unflatten(batch, leaves);
}

int64_t RowsOf(const Value& columns) { return Flatten(columns).front().dim(0); }

std::string DescribeClient(const ClientData& data, int64_t position) {
  return Concat("client ", data.name.empty() ? Concat(position) : Quote(data.name));
}

absl::StatusOr<ClientBatches> ClientBatches::Create(std::vector<ClientData> clients,
                                                    const Type& batch, int64_t batch_size) {
  ClientBatches all;
  all.clients_ = std::move(clients);
  all.batch_ = batch;
  all.sequence_type_ = Type::Sequence(batch);
  all.batch_size_ = batch_size;
  all.sequences_.resize(all.clients_.size());
  for (int64_t client = 0; client < all.size(); ++client) {
    ClientData& data = all.clients_[client];
    all.has_loaders_ |= data.load != nullptr;
    if (data.load || data.reference) continue;
    MUSTER_ASSIGN_OR_RETURN(all.sequences_[client], all.Get(client));
    data.rows = RowsOf(std::exchange(data.columns, {}));
  }
  return all;
}

absl::StatusOr<Value> ClientBatches::Get(int64_t client) const {
  if (sequences_[client].is_sequence()) return sequences_[client];
  const ClientData& data = clients_[client];
  if (data.reference) return Computation(data.reference(), sequence_type_);
  const absl::StatusOr<Value> columns = ColumnsOf(data, batch_);
  if (!columns.ok()) return Annotate(columns.status(), DescribeClient(data, client));
  return Sequence::FromSlices(*columns, batch_size_);
}

Digest ClientBatches::ComputeDigest() const {
  Digester digester(HashFunction::kXxh3);
  for (int64_t client = 0; client < size(); ++client) {
    digester.AddText(clients_[client].name).AddNumber(clients_[client].rows.value_or(-1));
    if (!sequences_[client].is_sequence()) continue;
    for (const Tensor& tensor : sequences_[client].sequence().bound()) {
      if (tensor.rank() > 0) digester.AddDigest(tensor.ComputeDigest());
    }
  }
  return digester.Finish();
}

}  // namespace muster::internal
