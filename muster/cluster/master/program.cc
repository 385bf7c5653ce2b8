#include "muster/cluster/master/program.h"

#include <algorithm>
#include <utility>

namespace muster::cluster::internal {

absl::StatusOr<std::shared_ptr<const Program>> Program::Register(std::shared_ptr<Mesh> mesh,
                                                                 uint64_t id, const Graph& placed,
                                                                 GraphCut cut, StepKind kind,
                                                                 const PlacementRules& rules) {
  MUSTER_ASSIGN_OR_RETURN(Partition partition, PartitionStep(placed, cut, kind, rules));
  const auto program =
      std::make_shared<const Program>(mesh, id, std::move(cut), std::move(partition.layout));
  std::vector<Pending<Answer>> answers;
  for (auto& [member, part] : partition.parts) {
    answers.push_back(mesh->Ask(member, Registration{id, std::move(part)}));
  }
  // All of them, so that none loads its part after it has been told to forget it.
  absl::Status status;
  for (Pending<Answer>& answer : answers) status.Update(Await(std::move(answer)).status());
  MUSTER_RETURN_IF_ERROR(status);
  return program;
}

Program::Program(std::shared_ptr<Mesh> mesh, uint64_t id, GraphCut cut, Layout layout)
    : mesh_(std::move(mesh)), id_(id), cut_(std::move(cut)), layout_(std::move(layout)) {
  for (int fetch = 0; fetch < std::ssize(layout_.fetches); ++fetch) {
    fetches_[layout_.fetches[fetch].wire].push_back(fetch);
  }
}

Program::~Program() {
  for (const int member : layout_.members) mesh_->Send(member, {ForgetProgram{id_}}).IgnoreError();
}

bool Program::Involves(int member) const {
  return member == kMaster || std::ranges::binary_search(layout_.members, member);
}

const std::vector<int>* Program::FetchesOn(Wire wire) const {
  const auto found = fetches_.find(wire);
  return found == fetches_.end() ? nullptr : &found->second;
}

absl::Status Program::CheckFeed(int feed, const Tensor& tensor) const {
  const std::string& name = cut_.feeds[feed];
  if (!tensor.valid() || tensor.dtype() == DType::kResource) {
    return InvalidArgument("the feed ", Quote(name), " must be a value");
  }
  const DType dtype = layout_.feed_dtypes[feed];
  if (dtype == DType::kInvalid || dtype == tensor.dtype()) return absl::OkStatus();
  return InvalidArgument("the feed ", Quote(name), " must be ", dtype, ", but is ",
                         tensor.TypeString());
}

}  // namespace muster::cluster::internal
