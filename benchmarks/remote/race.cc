#include "race.h"

#include <sched.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <filesystem>

#include "bare_grpc.h"
#include "processes.h"

namespace muster::benchmarks {
namespace {

double Quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  return values[static_cast<size_t>(fraction * static_cast<double>(values.size()))];
}

void Confine(const std::vector<pid_t>& processes, const std::vector<int>& cores) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int core : cores) CPU_SET(core, &set);
  for (const pid_t pid : processes) {
    for (const auto& thread : std::filesystem::directory_iterator(Concat("/proc/", pid, "/task"))) {
      sched_setaffinity(std::stoi(thread.path().filename()), sizeof(set), &set);
    }
  }
}

}  // namespace

Load FromThread(std::function<void()> start, std::function<void()> finish_oldest) {
  return [=](int calls, int in_flight) {
    std::vector<double> latencies;
    std::deque<Clock::time_point> starts;
    for (int started = 0; std::ssize(latencies) < calls;) {
      if (started < calls && std::ssize(starts) < in_flight) {
        starts.push_back(Clock::now());
        start();
        ++started;
      } else {
        finish_oldest();
        latencies.push_back(SecondsSince(starts.front()));
        starts.pop_front();
      }
    }
    return latencies;
  };
}

Load SpawnEcho(const std::string& address, pid_t& pid) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) std::abort();
  const auto put = []<typename T>(int end, const std::vector<T>& values) {
    if (send(end, values.data(), values.size() * sizeof(T), 0) < 0) std::abort();
  };
  const auto get = []<typename T>(int end, std::vector<T> values) {
    if (recv(end, values.data(), values.size() * sizeof(T), MSG_WAITALL) <= 0) std::abort();
    return values;
  };
  const Report& client = Spawn([&](Report& report) {
    const BareClient bare(address);
    report.Announce("");
    while (true) {
      const std::vector<int> order = get(ends[1], std::vector<int>(2));
      put(ends[1], FromThread(bare.send, bare.receive)(order[0], order[1]));
    }
  });
  pid = client.pid;
  return [=](int calls, int in_flight) {
    put(ends[0], std::vector{calls, in_flight});
    return get(ends[0], std::vector<double>(calls));
  };
}

void Race(std::vector<Rival> rivals, int turns, int calls, int in_flight) {
  for (int turn = 0; turn < turns; ++turn) {
    for (Rival& rival : rivals) {
      const Clock::time_point start = Clock::now();
      const std::vector<double> latencies = rival.load(calls, in_flight);
      rival.rates.push_back(calls / SecondsSince(start));
      rival.latencies.insert(rival.latencies.end(), latencies.begin(), latencies.end());
    }
  }
  std::printf("%d in flight:\n", in_flight);
  for (const Rival& rival : rivals) {
    const double median = Quantile(rival.latencies, 0.5);
    const double rate = Quantile(rival.rates, 0.5);
    std::printf("  %-26s median %5.0f us, 99th percentile %5.0f us, ", rival.label, median * 1e6,
                Quantile(rival.latencies, 0.99) * 1e6);
    if (in_flight == 1) {
      std::printf("%.2f round trips\n", median / Quantile(rivals[0].latencies, 0.5));
    } else {
      std::printf("%6.0f a second, %.2f times\n", rate, rate / Quantile(rivals[0].rates, 0.5));
    }
  }
}

void Latency(const std::vector<Rival>& rivals, const std::vector<pid_t>& clients,
             const std::vector<pid_t>& servers) {
  const auto race = [&](const char* placement, const std::vector<int>& of_clients,
                        const std::vector<int>& of_servers) {
    Confine(clients, of_clients);
    Confine(servers, of_servers);
    std::printf("%s, ", placement);
    Race(rivals, 20, 200, 1);
  };
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) std::abort();
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  race("on one core", {cores[0]}, {cores[0]});
  if (cores.size() > 1) race("on a core each", {cores[0]}, {cores[1]});
  race("on any core", cores, cores);
}

}  // namespace muster::benchmarks
