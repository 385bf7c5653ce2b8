#include "muster/learning/run/arrivals.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "muster/base/status.h"
#include "muster/learning/run/streams.h"

namespace muster::internal {

absl::StatusOr<Arrivals> Arrivals::Create(const Buffering& buffering, const ClientBatches& clients,
                                          int64_t concurrency, int64_t epochs, uint64_t seed) {
  constexpr int64_t kUsualSize = 10;
  Arrivals arrivals;
  arrivals.concurrency_ = concurrency;
  arrivals.seed_ = seed;
  arrivals.buffer_size_ = buffering.size.value_or(std::min(kUsualSize, concurrency));
  if (arrivals.buffer_size_ < 1 || arrivals.buffer_size_ > clients.size()) {
    return InvalidArgument("the buffer's size must be from 1 to the ", clients.size(),
                           " clients, not ", arrivals.buffer_size_);
  }
  if (!buffering.speeds.empty() && std::ssize(buffering.speeds) != clients.size()) {
    return InvalidArgument("there are ", buffering.speeds.size(), " speeds for ", clients.size(),
                           " clients");
  }
  std::vector<double> durations;
  for (int64_t client = 0; client < clients.size(); ++client) {
    const double speed = buffering.speeds.empty() ? 1 : buffering.speeds[client];
    if (!(speed > 0 && std::isfinite(speed))) {
      return InvalidArgument("a client's speed must be finite and above 0, not ", speed);
    }
    if (!clients[client].rows) {
      return InvalidArgument("asynchronous training must know how many rows each client has");
    }
    // One without rows would otherwise arrive at once, again and again, and stop the clock.
    const auto rows = static_cast<double>(std::max<int64_t>(*clients[client].rows, 1));
    durations.push_back(rows * static_cast<double>(epochs) / speed);
  }
  arrivals.durations_ = std::make_shared<const std::vector<double>>(std::move(durations));
  return arrivals;
}

std::vector<Arrivals::Arrival> Arrivals::Advance(int64_t round, const Value& model) {
  const auto clients = static_cast<uint64_t>(durations_->size());
  models_[round] = model;
  absl::flat_hash_set<int64_t> busy;  // Training, or waiting in the buffer.
  for (const Job& job : jobs_) busy.insert(job.client);

  std::vector<Arrival> arrivals;
  uint64_t draws = 0;
  while (std::ssize(arrivals) < buffer_size_) {
    while (std::ssize(jobs_) < concurrency_ && busy.size() < clients) {
      const auto client =
          static_cast<int64_t>(Draw(seed_, Stream::kArrivals, round, draws++) % clients);
      if (busy.insert(client).second) jobs_.insert({clock_ + (*durations_)[client], client, round});
    }
    const Job job = jobs_.extract(jobs_.begin()).value();
    clock_ = job.end;
    arrivals.push_back({job.client, round - job.round, models_[job.round]});
  }

  absl::flat_hash_set<int64_t> needed;
  for (const Job& job : jobs_) needed.insert(job.round);
  std::erase_if(models_, [&](const auto& entry) { return !needed.contains(entry.first); });
  std::ranges::sort(arrivals, {}, &Arrival::client);
  return arrivals;
}

// <clock,ends,clients,rounds,models>, with a model for each distinct round, in increasing order.
Value Arrivals::ToValue() const {
  std::vector<double> ends;
  std::vector<int64_t> clients;
  std::vector<int64_t> rounds;
  for (const Job& job : jobs_) {
    ends.push_back(job.end);
    clients.push_back(job.client);
    rounds.push_back(job.round);
  }
  std::vector<Value> models;
  for (const auto& [round, model] : models_) models.push_back(model);
  return Value::Tuple({clock_, Tensor::Vector<double>(ends), Tensor::Vector<int64_t>(clients),
                       Tensor::Vector<int64_t>(rounds), Value::Tuple(std::move(models))});
}

absl::Status Arrivals::Restore(const Value& saved, const Type& model) {
  const absl::Status damaged =
      absl::DataLossError("the checkpoint's clients in training are damaged");
  if (!saved.is_tuple() || saved.elements().size() != 5 || !saved[1].is_tensor() ||
      !saved[4].is_tuple()) {
    return damaged;
  }
  const int64_t count = saved[1].tensor().size();
  const Type numbers = Type::Tensor(DType::kInt64, {count});
  MUSTER_RETURN_IF_ERROR(saved.CheckType(
      Type::Tuple({Type::Tensor(DType::kFloat64), Type::Tensor(DType::kFloat64, {count}), numbers,
                   numbers, Type::Tuple(std::vector(saved[4].elements().size(), model))})));
  clock_ = saved[0].tensor().scalar<double>();
  std::set<int64_t> clients;
  for (int64_t i = 0; i < count; ++i) {
    const Job job{saved[1].tensor().data<double>()[i], saved[2].tensor().data<int64_t>()[i],
                  saved[3].tensor().data<int64_t>()[i]};
    const bool exists = job.client >= 0 && job.client < std::ssize(*durations_);
    if (!exists || !clients.insert(job.client).second || std::isnan(job.end)) return damaged;
    jobs_.insert(job);
    models_.try_emplace(job.round);
  }
  if (models_.size() != saved[4].elements().size()) return damaged;
  size_t next = 0;
  for (auto& [round, kept] : models_) kept = saved[4][next++];
  return absl::OkStatus();
}

}  // namespace muster::internal
