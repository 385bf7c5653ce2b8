// Actors in other processes step a small environment against a central policy, while the host
// learns from their experience and updates the policy's weights.
//
// An actor stands in a corridor, and is rewarded for each step towards its middle.

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "muster/base/status.h"
#include "muster/builder/builder.h"
#include "muster/executors/context.h"
#include "muster/serving/client.h"
#include "muster/serving/server.h"

namespace {

using namespace muster;

constexpr int kActors = 4;
constexpr int kCells = 8;
constexpr int kUpdates = 60;
constexpr int kStepsPerUpdate = 32;

// Runs until the server closes. It knows nothing of batches.
absl::Status Act(const std::string& address) {
  MUSTER_ASSIGN_OR_RETURN(const auto client, serving::Client::Connect(address));
  std::minstd_rand random(getpid());
  for (int step = 0, cell = 0;; ++step) {
    if (step % 4 == 0) cell = static_cast<int>(random() % kCells);
    MUSTER_ASSIGN_OR_RETURN(const Value action, client->Call("act", {cell}));
    const int move = action.tensor().scalar<int32_t>() == 1 ? 1 : -1;
    const float reward = (move > 0) == (cell < kCells / 2) ? 1 : -1;
    MUSTER_RETURN_IF_ERROR(client->Call("record", {cell, action, reward}).status());
    cell = std::clamp(cell + move, 0, kCells - 1);
  }
}

Expr Logits(const Expr& weights, const Expr& cells) {
  return MatMul(OneHot(cells, kCells), weights);
}

// One step of REINFORCE. Gives the new weights, and the mean reward under the old ones.
Expr Improve(const Expr& weights, const Expr& steps) {
  const Expr surprise = SparseSoftmaxCrossEntropy(Logits(weights, steps["cell"]), steps["action"]);
  const Expr loss = Mean(surprise * steps["reward"]);
  return Tuple({weights - 4.0 * Gradient(loss, weights), Mean(steps["reward"])});
}

absl::StatusOr<pid_t> SpawnActor(std::string address) {
  std::string program = "/proc/self/exe";
  const std::array<char*, 3> arguments = {program.data(), address.data(), nullptr};
  pid_t actor = 0;
  if (posix_spawn(&actor, program.c_str(), nullptr, nullptr, arguments.data(), environ) != 0) {
    return absl::InternalError("cannot start an actor");
  }
  return actor;
}

absl::Status Learn() {
  serving::Server server({"localhost:0"});
  MUSTER_ASSIGN_OR_RETURN(Value model, Tensor::Zeros(DType::kFloat32, {kCells, 2}));
  MUSTER_ASSIGN_OR_RETURN(const auto weights, server.AddVariable("weights", model));
  MUSTER_ASSIGN_OR_RETURN(const Type step, Type::Parse("<cell=int32,action=int32,reward=float32>"));
  MUSTER_ASSIGN_OR_RETURN(const auto experience, server.AddQueue("steps", step, kStepsPerUpdate));

  // One draws random numbers and the other fills a queue, so batches of four must be asked for.
  // With a `max_wait`, a slow actor holds up nobody for long.
  const serving::BindOptions batches = {.batching = serving::Batching::kOn,
                                        .max_wait = absl::Milliseconds(2)};
  const auto act = [&](const Expr& cells) {
    const Expr logits = Logits(weights.InGraph().Read(), cells);
    const Expr noise = -Log(-Log(RandomUniform(Type::Tensor(DType::kFloat32, {kCells, 2}))));
    return Cast(ArgMax(logits + Logits(noise, cells)), DType::kInt32);
  };
  const auto record = [&](const Expr& cells, const Expr& actions, const Expr& rewards) {
    experience.InGraph().EnqueueMany(Tuple({cells, actions, rewards}));
  };
  MUSTER_RETURN_IF_ERROR(server.BindGraph("act", "(int32[4])", act, batches));
  MUSTER_RETURN_IF_ERROR(
      server.BindGraph("record", "(int32[4], int32[4], float32[4])", record, batches));
  MUSTER_RETURN_IF_ERROR(server.Start());

  std::array<pid_t, kActors> actors{};
  for (pid_t& actor : actors) {
    MUSTER_ASSIGN_OR_RETURN(actor, SpawnActor(server.addresses()[0]));
  }

  MUSTER_ASSIGN_OR_RETURN(
      const Computation improve,
      Build("<float32[8,2],<cell=int32[?],action=int32[?],reward=float32[?]>>", Improve));
  float recent_reward = 0;
  for (int update = 1; update <= kUpdates; ++update) {
    MUSTER_ASSIGN_OR_RETURN(
        const Value steps,
        experience.DequeueMany(kStepsPerUpdate, CancelToken::After(absl::Minutes(2))));
    MUSTER_ASSIGN_OR_RETURN(const Value improved, Invoke(improve, Value::Tuple({model, steps})));
    model = improved[0];
    MUSTER_RETURN_IF_ERROR(weights.Assign(model));
    recent_reward += (improved[1].tensor().scalar<float>() - recent_reward) / 5;
    if (update % 10 == 0) std::printf("update %d: reward %.2f a step\n", update, recent_reward);
  }

  server.Shutdown();
  for (const pid_t actor : actors) {
    int exit_status = 0;
    waitpid(actor, &exit_status, 0);
    if (exit_status != 0) return absl::InternalError("an actor failed");
  }
  return recent_reward > 0.7 ? absl::OkStatus() : absl::InternalError("the policy did not learn");
}

}  // namespace

int main(int argc, char** argv) {
  const bool is_actor = argc > 1;
  const absl::Status status = is_actor ? Act(argv[1]) : Learn();
  if (status.ok() || (is_actor && absl::IsUnavailable(status))) return EXIT_SUCCESS;
  std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return EXIT_FAILURE;
}
