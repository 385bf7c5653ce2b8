// Sets ways of making small calls beside a bare gRPC echo stream.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace muster::benchmarks {

using Clock = std::chrono::steady_clock;

inline double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Makes that many calls, with that many in flight, and gives the seconds that each took.
using Load = std::function<std::vector<double>(int calls, int in_flight)>;

struct Rival {
  const char* label;
  Load load;
  std::vector<double> latencies;
  std::vector<double> rates;  // One for each turn.
};

// One thread starts calls, and waits for the oldest whenever enough are in flight.
Load FromThread(std::function<void()> start, std::function<void()> finish_oldest);

// Runs the echo's client in a process of its own. Beside a Muster client it would be slower, since
// gRPC has one thread of a process watch all its sockets. Call it before this process has threads.
Load SpawnEcho(const std::string& address, pid_t& pid);

// They take turns, so that a busy machine slows all alike. Each is set against the first.
void Race(std::vector<Rival> rivals, int turns, int calls, int in_flight);

// Waking another core can double a round trip, and the kernel chooses for each pair of processes
// whether they share one. So the rivals also race with both pairs placed alike.
void Latency(const std::vector<Rival>& rivals, const std::vector<pid_t>& clients,
             const std::vector<pid_t>& servers);

}  // namespace muster::benchmarks
