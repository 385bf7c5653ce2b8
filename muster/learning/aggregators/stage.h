// The base of the aggregators that change each client's update and hand it to another.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "muster/learning/aggregators.h"

namespace muster::internal {

// Its states and its sums are each <own,inner>.
class UpdateStage : public Aggregator {
 public:
  // Fails if `inner`, which may be null, already has a stage of this class.
  static absl::StatusOr<SharedAggregator> Around(std::shared_ptr<UpdateStage> stage,
                                                 SharedAggregator inner);

  std::string Describe() const final;
  absl::Status Check(const AlgorithmTraits& algorithm) const final;
  bool gathers() const final { return inner_->gathers(); }
  Expr ServerState(const Type& update) const final;
  Expr ClientState(const Type& update) const final;
  Expr Broadcast(const Expr& state) const final;
  Message Send(const ClientInput& client) const final;
  Result Combine(const ServerInput& server) const final;

 protected:
  // How an update would cross a network, after all the stages.
  struct Encoding {
    std::optional<int64_t> kept;  // Only so many elements are sent, each with a 32-bit position.
    std::optional<int64_t> bits;  // Of each element. Each tensor then has a scale as well.
  };

  struct Changed {
    Expr update;
    Expr sum;
    Expr state;  // The client's.
  };

  struct Outcome {
    Expr state;  // The server's.
    Expr figures;
  };

  // The stage's own parts of the methods above. Clients get all of its state at the server.
  virtual std::string Name() const = 0;
  virtual absl::Status CheckOwn(const AlgorithmTraits& /*algorithm*/) const { return {}; }
  virtual Expr OwnServerState() const { return {}; }
  virtual Expr OwnClientState(const Type& /*update*/) const { return {}; }
  virtual Changed Change(const Expr& update, const Expr& server, const Expr& state) const = 0;
  virtual Outcome Conclude(const Expr& /*sum*/, const Expr& state) const { return {state}; }
  virtual void Encode(const Type& /*update*/, Encoding& /*encoding*/) const {}

 private:
  const UpdateStage* InnerStage() const { return dynamic_cast<const UpdateStage*>(inner_.get()); }
  std::optional<Expr> BytesOf(const Type& update) const;

  SharedAggregator inner_;
};

}  // namespace muster::internal
