// Worker processes and small graphs for tests. Everything is on loopback, or in a scratch folder.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "muster/base/text.h"
#include "muster/cluster/worker.h"
#include "tests/support/eventually.h"
#include "tests/support/process.h"
#include "tests/support/status.h"

namespace muster::testing {

using Strings = std::vector<std::string>;
using Tensors = std::vector<Tensor>;

Strings WorkerCommand(const Strings& flags);

class WorkerProcess : public Process {
 public:
  explicit WorkerProcess(const Strings& flags = {"--port", "0"});

  const std::string& address() const { return address_; }
  cluster::Usage usage() const { return Must(cluster::GetUsage(address_)); }

 private:
  std::string address_;
};

// Workers that know nothing of each other, with two CPUs each.
class Workers {
 public:
  explicit Workers(int count, Strings flags = {});

  WorkerProcess& operator[](int task) { return workers_[task]; }

  // They are the tasks of /job:worker.
  cluster::SessionOptions options() const;

  // With task 0 as the master.
  std::unique_ptr<cluster::Session> Connect(const Graph& graph) const;

  // Whether all that are alive come to have this many steps between them.
  bool ComeToSteps(int64_t steps, const std::vector<int>& alive) const;

  // Whether all come to hold nothing of any session.
  bool ComeToRest() const;

 private:
  std::deque<WorkerProcess> workers_;
};

// "/job:worker/task:N", and the full name of one of that task's CPUs.
std::string Task(int task);
std::string Cpu(int task, int cpu = 0);

Tensor Float(float value);
Node Const(std::string name, Tensor value, std::string device = "");
Node Placeholder(std::string name, DType dtype = DType::kFloat32);
Node VarHandle(std::string name, std::string device = "", std::string container = "");

// The device of each node that ran. Fails the test if one is reported twice.
std::map<std::string, std::string> Trace(cluster::Session& session, cluster::Feeds feeds,
                                         Strings fetches, Strings targets = {});

}  // namespace muster::testing

template <>
struct Catch::StringMaker<muster::Tensor> {
  static std::string convert(const muster::Tensor& tensor) {
    return tensor.TypeString() + " " + tensor.ToString(20);
  }
};
