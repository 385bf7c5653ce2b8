// How the clients' updates become one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "muster/builder/expr.h"

namespace muster {

// What an aggregator may want to know of the algorithm that it is to serve.
struct AlgorithmTraits {
  std::string name;
  // Clients also send ClientMessage::mean or sum, which no aggregator sees, bounds or protects.
  bool sends_more = false;
  bool has_client_state = false;  // The algorithm's own, or local layers.
  bool asynchronous = false;
  int64_t cohort = 0;  // How many clients report in a usual round.
};

// An *update* is a flat tuple with names: how far a client moved each shared weight, and then each
// shared floating buffer. All its tensors have known shapes and one dtype, which is float64 if a
// weight has that, and otherwise float32.
//
// An aggregator is immutable. Its methods are called while a trainer is made, inside Build, and
// what they write is compiled into the round. This class itself takes the weighted mean.
class Aggregator {
 public:
  struct ClientInput {
    Expr update;
    Expr weight;  // A float64 scalar: usually the client's examples.
    Expr server;  // What Broadcast gave.
    Expr state;   // The client's own.
  };

  // A client that has no rows, or whose update or message is not finite, sends nothing: it adds
  // zero to every sum, is not gathered, and keeps its old state.
  struct Message {
    Expr value;   // Floating tensors of known shapes, in any tuple.
    Expr weight;  // A real scalar, 0 or more.
    // Numeric tensors of known shapes, integers included, which are summed with no weight.
    Expr sum;
    std::optional<Expr> state;  // The client's from now on. By default, as it was.
    // A real scalar: the bytes that this would take on a network. By default, those of the update
    // in the model's own dtypes.
    std::optional<Expr> bytes;
  };

  struct ServerInput {
    // The sum of weight * value, and the float64 sum of the weights. If the aggregator gathers,
    // they are the values and the weights themselves, stacked in the cohort's order along a new
    // first axis of unknown size.
    Expr value;
    Expr weight;
    Expr sum;
    Expr state;  // The server's.
  };

  struct Result {
    Expr update;
    std::optional<Expr> state;  // The server's from now on. By default, as it was.
    Expr figures;               // A tuple of named real scalars, for the round's summary.
  };

  virtual ~Aggregator() = default;

  // Its name and all its settings. A checkpoint made with another is refused.
  virtual std::string Describe() const { return "mean"; }

  // An error, with the reason, if it makes no sense with this algorithm.
  virtual absl::Status Check(const AlgorithmTraits& /*algorithm*/) const { return {}; }

  // Whether the server needs each client's value, as a median does, and not only their sum. The
  // round then holds the values of the whole cohort.
  virtual bool gathers() const { return false; }

  // The first state of the server, and that of every client, for updates of this type: tensors of
  // known shapes, in any tuple. Both last from round to round, and are in the checkpoint.
  virtual Expr ServerState(const Type& /*update*/) const { return {}; }
  virtual Expr ClientState(const Type& /*update*/) const { return {}; }

  // What the clients get of the server's state.
  virtual Expr Broadcast(const Expr& state) const { return state; }

  // At each client. Its random draws follow from the seed, the round and the client.
  virtual Message Send(const ClientInput& client) const;

  // At the server. Without privacy it does not run in a round whose weights sum to zero, which
  // leaves the model and the server's states as they were.
  virtual Result Combine(const ServerInput& server) const;
};

}  // namespace muster
