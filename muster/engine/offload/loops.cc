#include "muster/engine/offload/loops.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "muster/engine/internal/compiler.h"
#include "muster/engine/offload/device_work.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/variable.h"

namespace muster::internal {

struct LoopSteps {
  LoopSteps(Engine& engine, Graph graph, std::string function)
      : recorded(engine, std::move(graph), std::move(function)) {}

  StaticSteps recorded;
  // By the dtypes and shapes of the arguments. An error is the reason why the device cannot run it.
  LruCache<std::string, absl::StatusOr<std::shared_ptr<DeviceStep>>> loaded{kMostArgumentKeys};
};

namespace {

// Results up to this size go to the host when a loop ends. They are counts, losses and biases, on
// which an op costs the CPU less than it costs to launch a kernel.
constexpr size_t kLargestForHost = 1024;

// A loop that has started.
struct Client {
  // Where each argument of the next step is: the state, the element, and what the body captures.
  std::vector<Tensor*> Arguments() {
    std::vector<Tensor*> arguments;
    for (Tensor& tensor : loop->state) arguments.push_back(&tensor);
    for (Tensor& tensor : element) arguments.push_back(&tensor);
    for (Tensor& tensor : loop->captured) {
      Variable* const variable = tensor.object<Variable>();
      arguments.push_back(variable != nullptr ? &variable->value : &tensor);
    }
    return arguments;
  }

  // Those that last from step to step.
  std::vector<Tensor*> LastingArguments() {
    std::vector<Tensor*> arguments = Arguments();
    const auto first = arguments.begin() + std::ssize(loop->state);
    arguments.erase(first, first + std::ssize(element));
    return arguments;
  }

  // The arguments that a step's results replace, in order: the state, and then the variables.
  std::vector<int> Replaced() const {
    std::vector<int> replaced(loop->state.size());
    std::iota(replaced.begin(), replaced.end(), 0);
    for (size_t i = 0; i < loop->captured.size(); ++i) {
      if (loop->captured[i].object<Variable>() == nullptr) continue;
      replaced.push_back(static_cast<int>(loop->state.size() + element.size() + i));
    }
    return replaced;
  }

  void EndIfFailed(const absl::Status& status) {
    loop->status.Update(status);
    ended |= !status.ok();
  }

  ClientLoop* loop = nullptr;
  std::vector<Tensor> element;
  size_t element_bytes = 0;
  bool ended = false;
  std::shared_ptr<DeviceStep> step;  // For the element. Null at the end, and for a step on the CPU.
  Tensor failed_check = Tensor::Scalar<int32_t>(0);
};

using Clients = std::vector<Client*>;

absl::Status ReadElement(Client& client) try {
  ClientLoop& loop = *client.loop;
  Offload& offload = *Offload::Of(loop.run);
  offload.on_host = true;
  offload.requests_rows = loop.input_shuffles;
  const absl::StatusOr<bool> more = loop.input.Next(loop.run, client.element);
  offload.on_host = offload.requests_rows = false;
  MUSTER_RETURN_IF_ERROR(more.status());
  client.ended = !*more;
  client.element_bytes = 0;
  for (const Tensor& tensor : client.element) client.element_bytes += BytesOf(SpecOf(tensor));
  return absl::OkStatus();
} catch (...) {
  return StatusFromCurrentException();
}

// Records the step from one run on the CPU, with copies of the client's arguments.
absl::StatusOr<std::shared_ptr<DeviceStep>> LoadStep(Accelerator& device, Client& client) {
  ClientLoop& loop = *client.loop;
  std::vector<Tensor> arguments;
  for (const Tensor* const argument : client.Arguments()) {
    if (argument->dtype() == DType::kResource) {
      return Unimplemented("the loop takes a resource other than a variable that it captures");
    }
    MUSTER_RETURN_IF_ERROR(BringToHost(arguments.emplace_back(*argument)));
  }
  std::vector<int> replaced = client.Replaced();
  for (const int index : std::span(replaced).subspan(loop.state.size())) {
    auto variable = std::make_shared<Variable>();
    variable->value = std::move(arguments[index]);
    arguments[index] = Tensor::Resource(std::move(variable));
  }
  MUSTER_ASSIGN_OR_RETURN(auto step, loop.body.recorded.For(arguments, loop.run.cancel));
  return device.Load(std::move(step), std::move(replaced), loop.run.engine);
}

absl::StatusOr<std::shared_ptr<DeviceStep>> FindStep(Accelerator& device, Client& client) {
  absl::flat_hash_set<const Variable*> variables;
  for (const Tensor& tensor : client.loop->captured) {
    const Variable* const variable = tensor.object<Variable>();
    if (variable == nullptr || variables.insert(variable).second) continue;
    return Unimplemented("the loop captures the variable ", Quote(variable->name), " twice");
  }
  std::string key = Concat(variables.size(), ";");
  for (const Tensor* const argument : client.Arguments()) {
    MUSTER_RETURN_IF_ERROR(CheckComputed(*argument));
    AppendSpec(SpecOf(*argument), key);
  }
  auto& loaded = client.loop->body.loaded;
  if (auto found = loaded.Find(key)) return *std::move(found);
  absl::StatusOr<std::shared_ptr<DeviceStep>> step = LoadStep(device, client);
  // Any other error may be due to this client's data.
  const bool follows_from_key = step.ok() || absl::IsUnimplemented(step.status());
  return follows_from_key ? loaded.Insert(key, std::move(step)) : step;
}

absl::Status ChooseStep(Accelerator& device, Client& client) {
  const std::shared_ptr<DeviceStep> last = std::exchange(client.step, nullptr);
  absl::StatusOr<std::shared_ptr<DeviceStep>> next =
      client.ended ? std::shared_ptr<DeviceStep>() : FindStep(device, client);
  // A check's number means something only to its step. Reading it after each would stall the queue.
  if (last && last != next.value_or(nullptr)) {
    MUSTER_RETURN_IF_ERROR(ReadFailedCheck(*last, client.failed_check));
  }
  if (absl::IsUnimplemented(next.status())) {
    return device.settings().allow_cpu ? absl::OkStatus() : CannotRunOn(device, next.status());
  }
  MUSTER_ASSIGN_OR_RETURN(client.step, std::move(next));
  return absl::OkStatus();
}

// Takes out those whose next step is the leader's.
Clients TakeAlike(Clients& clients, const Client& leader) {
  const auto differs = [&](const Client* other) {
    return other->step != leader.step || other->ended != leader.ended;
  };
  const auto alike = std::stable_partition(clients.begin(), clients.end(), differs);
  Clients taken(alike, clients.end());
  clients.erase(alike, clients.end());
  return taken;
}

// Puts the lasting arguments of clients that have the same dtypes and shapes side by side.
absl::Status Place(Accelerator& device, const Clients& clients) {
  std::vector<std::vector<Tensor*>> columns;
  for (Client* const client : clients) {
    const std::vector<Tensor*> lasting = client->LastingArguments();
    columns.resize(lasting.size());
    for (size_t i = 0; i < lasting.size(); ++i) columns[i].push_back(lasting[i]);
  }
  for (const auto& column : columns) MUSTER_RETURN_IF_ERROR(device.Place(column));
  return absl::OkStatus();
}

// When the clients of a step part ways, each part gets memory of its own. Otherwise every client
// that ended would keep that of a whole group in use.
void Split(Accelerator& device, Clients clients, bool have_stepped) {
  const size_t count = clients.size();
  std::erase_if(clients, [](const Client* client) { return !client->loop->status.ok(); });
  while (!clients.empty()) {
    const Clients part = TakeAlike(clients, *clients.front());
    const bool needs_memory =
        have_stepped ? part.size() < count && (part[0]->step || part[0]->ended) : !!part[0]->step;
    if (!needs_memory) continue;
    const absl::Status placed = Place(device, part);
    for (Client* const client : part) client->EndIfFailed(placed);
  }
}

absl::Status StepOnDevice(const Clients& clients) {
  std::vector<DeviceStep::Call> calls;
  for (Client* const client : clients) {
    calls.push_back({.run = &client->loop->run,
                     .arguments = client->Arguments(),
                     .failed_check = &client->failed_check});
  }
  // The body's draws follow from its own name, and the dataset's from that of the loop.
  const auto swap_nodes = [&] {
    for (Client* const client : clients) std::swap(client->loop->run.node, client->loop->node);
  };
  swap_nodes();
  const absl::Status status = clients.front()->step->Run(calls);
  swap_nodes();
  MUSTER_RETURN_IF_ERROR(status);
  const std::vector<int> replaced = clients.front()->Replaced();
  for (DeviceStep::Call& call : calls) {
    for (size_t i = 0; i < replaced.size(); ++i) {
      *call.arguments[replaced[i]] = std::move(call.results[i]);
    }
  }
  return absl::OkStatus();
}

absl::Status StepOnCpu(Client& client) {
  ClientLoop& loop = *client.loop;
  for (Tensor* const argument : client.Arguments()) MUSTER_RETURN_IF_ERROR(BringToHost(*argument));
  std::vector<Tensor> arguments(loop.state.size());
  arguments.swap(loop.state);
  arguments.insert(arguments.end(), client.element.begin(), client.element.end());
  arguments.insert(arguments.end(), loop.captured.begin(), loop.captured.end());
  Offload& offload = *Offload::Of(loop.run);
  offload.on_host = true;
  const uint64_t reader = std::exchange(loop.run.node, loop.node);
  absl::Status status = loop.plan.Run(loop.run, arguments, loop.state);
  loop.run.node = reader;
  offload.on_host = false;
  return status;
}

absl::Status BringSmallResultsToHost(Client& client) {
  // A variable that lasts beyond the call stays where it was placed.
  const bool keeps_variables = client.loop->run.site.shared != nullptr;
  const std::vector<Tensor*> arguments = client.Arguments();
  for (const int index : client.Replaced()) {
    if (keeps_variables && index >= std::ssize(client.loop->state)) break;
    if (BytesOf(SpecOf(*arguments[index])) > kLargestForHost) continue;
    MUSTER_RETURN_IF_ERROR(BringToHost(*arguments[index]));
  }
  return absl::OkStatus();
}

void ForEach(const Clients& clients, bool parallel, absl::Status (*work)(Client&)) {
  const auto one = [&](int64_t i) { clients[i]->EndIfFailed(work(*clients[i])); };
  if (parallel) return clients.front()->loop->run.ParallelFor(std::ssize(clients), one);
  for (int64_t i = 0; i < std::ssize(clients); ++i) one(i);
}

void RunToEnd(Accelerator& device, Clients stepped, bool parallel, StepCounts& counts) {
  const Clients all = stepped;
  for (bool have_stepped = false;; have_stepped = true) {
    std::erase_if(stepped, [](const Client* client) { return client->ended; });
    if (!stepped.empty()) ForEach(stepped, parallel, ReadElement);
    for (Client* const client : stepped) client->EndIfFailed(ChooseStep(device, *client));
    Split(device, stepped, have_stepped);

    Clients ready = all;
    std::erase_if(ready, [](const Client* client) { return client->ended; });
    if (ready.empty()) return;
    // Short last batches wait until the full ones are done, so that those of a size run together.
    stepped = TakeAlike(ready, **std::ranges::max_element(ready, {}, &Client::element_bytes));
    if (stepped.front()->step) {
      const absl::Status status = StepOnDevice(stepped);
      for (Client* const client : stepped) client->EndIfFailed(status);
      counts.device += std::ssize(stepped);
    } else {
      ForEach(stepped, parallel, StepOnCpu);
      counts.cpu += std::ssize(stepped);
    }
  }
}

}  // namespace

std::shared_ptr<LoopSteps> MakeLoopSteps(const NodeInfo& node, std::string function) {
  Engine& engine = KernelAccess::CompilerOf(node).engine();
  if (!engine.options().device) return nullptr;
  return std::make_shared<LoopSteps>(engine, GraphOf(node), std::move(function));
}

StepCounts RunTogether(Accelerator& device, std::span<ClientLoop* const> loops,
                       bool parallel_reads) {
  StepCounts counts;
  try {
    std::vector<Client> clients(loops.size());
    Clients all;
    for (size_t i = 0; i < loops.size(); ++i) {
      clients[i].loop = loops[i];
      all.push_back(&clients[i]);
    }
    RunToEnd(device, all, parallel_reads, counts);
    for (Client& client : clients) {
      if (client.loop->status.ok()) client.EndIfFailed(BringSmallResultsToHost(client));
    }
  } catch (...) {
    for (ClientLoop* const loop : loops) loop->status.Update(StatusFromCurrentException());
  }
  for (ClientLoop* const loop : loops) loop->done = true;
  return counts;
}

absl::Status ReadFailedCheck(const DeviceStep& step, Tensor& failed_check) {
  MUSTER_RETURN_IF_ERROR(BringToHost(failed_check));
  const int32_t number = failed_check.scalar<int32_t>();
  return number == 0 ? absl::OkStatus() : step.Failure(number);
}

}  // namespace muster::internal
