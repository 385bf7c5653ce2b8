// The hooks through which a federated algorithm is written. The built-in ones (algorithm.h) use
// them too. docs/reference/algorithms.md lists them.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "muster/builder/expr.h"

namespace muster {

// Hooks are called while a trainer is made, inside Build, and what they write is compiled into the
// round. They see the weights that the clients share as one flat tuple with names, and never see
// buffers, frozen tensors or local layers. All weights and scalars below have one dtype: float64 if
// any of the model's weights has it, and otherwise float32.

// A client, as its hooks see it.
struct ClientView {
  Expr start;    // The weights that the server sent.
  Expr weights;  // Its weights at this moment.
  Expr server;   // What `broadcast` gave.
  Expr state;    // Its own state, as the last round in which it took part left it.
  Expr rate;     // A scalar for each weight: its learning rate in this round.
  Expr steps;    // How many steps it has finished in this round.
  // A scalar for each weight: how far so many steps move it, at a rate of 1, if every gradient is
  // 1. That is `steps` unless the optimiser has momentum.
  Expr effective_steps;
  Expr examples;   // In `send`, how many rows it has. Before that, 0.
  Expr staleness;  // How many steps the server has taken since it sent `start`. See Buffering.
};

// What a client sends when it has trained. If any of it is not finite, the client is dropped: it
// sends nothing and keeps its old state. So does a client without rows.
struct ClientMessage {
  // Of the weights' type, for the aggregator to combine. By default, weights - start.
  std::optional<Expr> update;
  // Its weight in the means: a real scalar, 0 or more. By default, its examples.
  std::optional<Expr> weight;
  // Any further floating tensors of known shapes, which pass by the aggregator. The server gets the
  // weighted mean of the first, and the plain sum of the second.
  Expr mean;
  Expr sum;
  // Its state from now on, which stays with it. By default, as it was.
  std::optional<Expr> state;
};

struct ServerView {
  Expr weights;
  Expr state;
  Expr update;   // What the aggregator made of the clients' updates.
  Expr mean;     // Of ClientMessage::mean.
  Expr sum;      // Of ClientMessage::sum.
  Expr clients;  // How many there are in all, in the cohort or not.
};

struct ServerStep {
  Expr weights;
  std::optional<Expr> state;  // By default, as it was.
};

// Makes training asynchronous, on a simulated clock. As many clients as the cohort has train at any
// time, each from the weights that the server had when it began. One that finishes gives its place
// to a client that is drawn from the idle ones. A round ends when `size` clients have finished.
struct Buffering {
  std::optional<int64_t> size;  // By default 10, or the cohort's size if that is less.
  // The examples that each client trains on in a second. If empty, 1 for all.
  std::vector<double> speeds;
};

// Any hook may be null. With none, this is federated averaging.
struct AlgorithmHooks {
  // A checkpoint made under another name, or with other settings, is refused.
  std::string name = "custom";
  std::vector<std::pair<std::string, std::string>> settings;

  // The first state of the server, and that of every client: tensors of known shapes, in any tuple.
  std::function<Expr(const Expr& weights)> server_state;
  std::function<Expr(const Expr& weights)> client_state;

  // What the clients get of the server's state. By default, nothing.
  std::function<Expr(const Expr& state)> broadcast;

  // In each step: the gradient to clip and to give to the optimiser, and then the weights to go on
  // with after the optimiser has moved them.
  std::function<Expr(const ClientView& client, const Expr& gradient)> gradient;
  std::function<Expr(const ClientView& client)> after_step;

  std::function<ClientMessage(const ClientView& client)> send;

  // By default, weights + update. It is skipped in a round whose clients' weights sum to zero.
  std::function<ServerStep(const ServerView& server)> server_step;

  std::optional<Buffering> buffering;
};

}  // namespace muster
