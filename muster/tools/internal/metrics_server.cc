#include "muster/tools/internal/metrics_server.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <deque>
#include <iterator>
#include <mutex>
#include <utility>

#include "absl/time/clock.h"
#include "muster/base/status.h"
#include "muster/base/support/counters.h"
#include "muster/rpc/support/call_meter.h"
#include "muster/tools/internal/page_server.h"

namespace muster::internal {
namespace {

using prometheus::Labels;
using prometheus::MetricFamily;
using prometheus::MetricType;
using prometheus::Registry;

prometheus::Family<prometheus::Counter>& CounterFamily(Registry& registry, const std::string& name,
                                                       const std::string& help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
}

// Counts and times something that starts and ends, which `noun` names in the singular.
class DurationMeter : public CallMeter {
 public:
  DurationMeter(Registry& registry, const std::string& noun, Labels labels)
      : labels_(std::move(labels)),
        ended_(CounterFamily(registry, Concat("muster_", noun, "s_total"),
                             Concat("The ", noun, "s that have ended, by status code."))),
        running_(prometheus::BuildGauge()
                     .Name(Concat("muster_", noun, "s_in_progress"))
                     .Help(Concat("The ", noun, "s that have started and not ended."))
                     .Register(registry)
                     .Add(labels_)),
        durations_(
            prometheus::BuildHistogram()
                .Name(Concat("muster_", noun, "_duration_seconds"))
                .Help(Concat("The time from the start of a ", noun, " to its end."))
                .Register(registry)
                .Add(labels_, prometheus::Histogram::BucketBoundaries{0.0001, 0.0003, 0.001, 0.003,
                                                                      0.01, 0.03, 0.1, 0.3, 1, 3,
                                                                      10, 30, 100, 300})),
        succeeded_(EndedWith(absl::StatusCode::kOk)) {}

  void OnStart() override { running_.Increment(); }

  void OnEnd(absl::StatusCode code, double seconds) override {
    running_.Decrement();
    durations_.Observe(seconds);
    (code == absl::StatusCode::kOk ? succeeded_ : EndedWith(code)).Increment();
  }

 private:
  prometheus::Counter& EndedWith(absl::StatusCode code) {
    Labels labels = labels_;
    labels["code"] = absl::StatusCodeToString(code);
    return ended_.Add(labels);
  }

  const Labels labels_;
  prometheus::Family<prometheus::Counter>& ended_;
  prometheus::Gauge& running_;
  prometheus::Histogram& durations_;
  prometheus::Counter& succeeded_;
};

class RpcMeter final : public DurationMeter {
 public:
  RpcMeter(Registry& registry, const Labels& labels)
      : DurationMeter(registry, "call", labels),
        received_(registry, "received", labels),
        sent_(registry, "sent", labels) {}

  void OnReceived(size_t bytes) override { received_.Add(bytes); }
  void OnSent(size_t bytes) override { sent_.Add(bytes); }

 private:
  struct Traffic {
    Traffic(Registry& registry, std::string_view way, const Labels& labels)
        : messages(CounterFamily(registry, Concat("muster_", way, "_messages_total"),
                                 Concat("The messages ", way, " in calls."))
                       .Add(labels)),
          bytes(CounterFamily(registry, Concat("muster_", way, "_bytes_total"),
                              Concat("The size of the messages ", way, " in calls."))
                    .Add(labels)) {}

    void Add(size_t size) {
      messages.Increment();
      bytes.Increment(static_cast<double>(size));
    }

    prometheus::Counter& messages;
    prometheus::Counter& bytes;
  };

  Traffic received_;
  Traffic sent_;
};

// Labels come only from the services' own names, so no caller can add a series.
class Meters final : public CallMeters {
 public:
  CallMeter& OfMethod(std::string_view service, std::string_view method) override {
    // Prometheus Operator gives every series a label "service" of its own.
    const Labels labels = {{"grpc_service", std::string(service)}, {"method", std::string(method)}};
    const std::lock_guard lock(mutex_);
    return methods_.emplace_back(*registry_, labels);
  }

  CallMeter& OfComputations() override { return computations_; }

  const std::shared_ptr<Registry>& registry() const { return registry_; }

 private:
  const std::shared_ptr<Registry> registry_ = std::make_shared<Registry>();
  DurationMeter computations_{*registry_, "computation", {}};
  std::mutex mutex_;
  std::deque<RpcMeter> methods_;
};

// Metrics whose values are read at each scrape.
class Readings {
 public:
  // A name that ends in "_total" is a counter's. The series of one name are added together.
  template <typename Number>
  void Add(std::string_view name, std::string_view help, Number number,
           std::vector<prometheus::ClientMetric::Label> labels = {}) {
    if (families_.empty() || families_.back().name != name) {
      families_.push_back({std::string(name), std::string(help),
                           name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge});
    }
    const auto value = static_cast<double>(number);
    families_.back().metric.push_back({std::move(labels), {value}, {value}});
  }

  std::vector<MetricFamily> Take() && { return std::move(families_); }

 private:
  std::vector<MetricFamily> families_;
};

void AddCounters(Readings& out) {
  out.Add("muster_clients_total", "The clients that this process has run, once for each pass.",
          counters.clients_run.Read());
  out.Add("muster_range_retries_total", "The ranges of clients that had to go to a worker again.",
          counters.ranges_retried.Read());
  out.Add("muster_workers_lost_total", "The times that a worker of the pool was lost.",
          counters.workers_lost.Read());
  const std::pair<std::string, const CacheCounters*> caches[] = {
      {"plan", &counters.plans}, {"computation", &counters.computations}};
  for (const auto& [name, cache] : caches) {
    out.Add("muster_cache_hits_total", "The look-ups that a cache answered.", cache->hits.Read(),
            {{"cache", name}});
  }
  for (const auto& [name, cache] : caches) {
    out.Add("muster_cache_misses_total", "The look-ups that a cache did not answer.",
            cache->misses.Read(), {{"cache", name}});
  }
}

void AddProcess(const ProcessStatus& status, Readings& out) {
  static const double start_time =
      absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()) - status.uptime_seconds;
  out.Add("muster_build_info", "Always 1, with the version as a label.", 1,
          {{"version", status.version}});
  out.Add("muster_busy_threads", "The compute threads that are at work.", status.busy_threads);
  out.Add("muster_queued_tasks", "The tasks that wait for a compute thread.", status.queued_tasks);
  out.Add("muster_memory_limit_bytes", "The memory beyond which work is refused.",
          status.memory_limit_bytes);
  out.Add("process_start_time_seconds", "When the process started, since 1970.", start_time);
  out.Add("process_cpu_seconds_total", "The CPU time of the process.", status.cpu_seconds);
  out.Add("process_resident_memory_bytes", "The memory of the process.", status.resident_bytes);
}

void AddServer(const ProcessStatus& status, Readings& out) {
  out.Add("muster_draining", "1 once the server was told to stop.", status.draining);
  out.Add("muster_threads", "The size of the compute pool.", status.threads);
  out.Add("muster_sessions", "The live sessions.", status.sessions);
  out.Add("muster_live_values", "The values that the sessions hold.", status.values);
  out.Add("muster_live_value_bytes", "The size of the live values that drivers sent.",
          status.value_bytes);
}

class StatusCollector {
 public:
  std::vector<MetricFamily> Collect() const {
    const std::lock_guard lock(mutex_);
    const ProcessStatus status = read_ ? read_() : ReadProcessStatus({}, {});
    Readings readings;
    AddCounters(readings);
    AddProcess(status, readings);
    if (read_) AddServer(status, readings);
    return std::move(readings).Take();
  }

  void Watch(std::function<ProcessStatus()> read) {
    const std::lock_guard lock(mutex_);
    read_ = std::move(read);
  }

 private:
  mutable std::mutex mutex_;
  std::function<ProcessStatus()> read_;
};

class Exposition final : public MetricsServer {
 public:
  absl::Status Listen(const Address& address) {
    static auto* const meters = new Meters;
    InstallCallMeters(*meters);
    const auto render = [this] {
      std::vector<MetricFamily> families = meters->registry()->Collect();
      std::ranges::move(status_.Collect(), std::back_inserter(families));
      return prometheus::TextSerializer().Serialize(families);
    };
    MUSTER_ASSIGN_OR_RETURN(
        server_,
        PageServer::Start(address, {.path = "/metrics",
                                    .content_type = "text/plain; version=0.0.4; charset=utf-8",
                                    .render = render}));
    return absl::OkStatus();
  }

  Address address() const override { return server_->address(); }
  void WatchServer(std::function<ProcessStatus()> read) override { status_.Watch(std::move(read)); }

 private:
  StatusCollector status_;
  std::unique_ptr<PageServer> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(const Address& address) {
  auto exposition = std::make_unique<Exposition>();
  MUSTER_RETURN_IF_ERROR(exposition->Listen(address));
  return exposition;
}

}  // namespace muster::internal
