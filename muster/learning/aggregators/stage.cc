#include "muster/learning/aggregators/stage.h"

#include <typeinfo>
#include <utility>
#include <vector>

#include "muster/base/status.h"
#include "muster/learning/aggregators/updates.h"

namespace muster::internal {
namespace {

Expr Both(const Expr& own, const Expr& inner) { return Tuple({{"own", own}, {"inner", inner}}); }

Expr JoinFigures(const Expr& own, const Expr& inner) {
  std::vector<Field> fields;
  for (const Expr& figures : {own, inner}) {
    for (size_t i = 0; i < figures.elements().size(); ++i) {
      fields.emplace_back(std::string(figures.type().names()[i]), figures.elements()[i]);
    }
  }
  return Tuple(fields);
}

}  // namespace

absl::StatusOr<SharedAggregator> UpdateStage::Around(std::shared_ptr<UpdateStage> stage,
                                                     SharedAggregator inner) {
  UpdateStage& outer = *stage;
  outer.inner_ = inner != nullptr ? std::move(inner) : MakeMean();
  for (const UpdateStage* other = outer.InnerStage(); other != nullptr;
       other = other->InnerStage()) {
    if (typeid(*other) == typeid(outer)) {
      return InvalidArgument(outer.Name(), " and ", other->Name(), " do the same; keep one");
    }
  }
  return SharedAggregator(std::move(stage));
}

std::string UpdateStage::Describe() const { return Concat(Name(), ",", inner_->Describe()); }

absl::Status UpdateStage::Check(const AlgorithmTraits& algorithm) const {
  MUSTER_RETURN_IF_ERROR(CheckOwn(algorithm));
  return inner_->Check(algorithm);
}

Expr UpdateStage::ServerState(const Type& update) const {
  return Both(OwnServerState(), inner_->ServerState(update));
}

Expr UpdateStage::ClientState(const Type& update) const {
  return Both(OwnClientState(update), inner_->ClientState(update));
}

Expr UpdateStage::Broadcast(const Expr& state) const {
  return Both(state["own"], inner_->Broadcast(state["inner"]));
}

Aggregator::Message UpdateStage::Send(const ClientInput& client) const {
  const Changed changed = Change(client.update, client.server["own"], client.state["own"]);
  Message message =
      inner_->Send({changed.update, client.weight, client.server["inner"], client.state["inner"]});
  message.sum = Both(changed.sum, message.sum);
  message.state = Both(changed.state, message.state.value_or(client.state["inner"]));
  if (std::optional<Expr> bytes = BytesOf(client.update.type())) message.bytes = std::move(bytes);
  return message;
}

Aggregator::Result UpdateStage::Combine(const ServerInput& server) const {
  const Result inner =
      inner_->Combine({server.value, server.weight, server.sum["inner"], server.state["inner"]});
  const Outcome own = Conclude(server.sum["own"], server.state["own"]);
  return {.update = inner.update,
          .state = Both(own.state, inner.state.value_or(server.state["inner"])),
          .figures = JoinFigures(own.figures, inner.figures)};
}

std::optional<Expr> UpdateStage::BytesOf(const Type& update) const {
  Encoding encoding;
  for (const UpdateStage* stage = this; stage != nullptr; stage = stage->InnerStage()) {
    stage->Encode(update, encoding);
  }
  if ((!encoding.kept && !encoding.bits) || update.elements().empty()) return std::nullopt;
  const auto float_bytes = static_cast<int64_t>(ElementSize(update.elements()[0].dtype()));
  const int64_t count = encoding.kept.value_or(ElementsIn(update));
  const int64_t values = (count * encoding.bits.value_or(8 * float_bytes) + 7) / 8;
  const int64_t positions = encoding.kept ? 4 * count : 0;
  const int64_t scales = encoding.bits ? float_bytes * std::ssize(update.elements()) : 0;
  return Expr(values + positions + scales);
}

}  // namespace muster::internal
