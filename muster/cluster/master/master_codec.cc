#include "muster/cluster/master/master_codec.h"

#include <bit>
#include <map>
#include <utility>

#include "muster/base/support/escape.h"
#include "muster/proto/master_service.fields.h"

namespace muster::cluster::internal {
namespace {

using Proto = tensorflow::MusterMaster;

// The fields of every map's entries.
constexpr int kKey = 1;
constexpr int kValue = 2;

// TensorFlow's client finds the op that failed, and so the line that made it, by this mark.
constexpr std::string_view kNodeMark = " [[{{node ";

// Marks the outermost node that the message names.
std::string WithNodeMark(const std::string& message) {
  constexpr std::string_view kBeforeName = " node '";
  const size_t before = message.rfind(kBeforeName);
  if (before == std::string::npos) return message;
  const size_t start = before + kBeforeName.size();
  const size_t end = message.find("']", start);
  if (end == std::string::npos) return message;
  return Concat(message, kNodeMark, message.substr(start, end - start), "}}]]");
}

absl::Duration ReadTimeout(Reader& in) {
  const int64_t milliseconds = in.Signed();
  return milliseconds > 0 ? absl::Milliseconds(milliseconds) : absl::InfiniteDuration();
}

void WriteTimeout(Writer& out, int field, absl::Duration timeout) {
  if (timeout == absl::InfiniteDuration()) return;
  const absl::Duration whole = absl::Ceil(timeout, absl::Milliseconds(1));
  out.Number(field, std::max<int64_t>(1, absl::ToInt64Milliseconds(whole)));
}

void ReadJob(Reader& in, ClusterSpec& cluster) {
  std::string name;
  std::map<int, std::string> tasks;
  for (const int field : in.Fields()) {
    if (field == Proto::Job::kNameFieldNumber) name = in.Text();
    if (field != Proto::Job::kTasksFieldNumber) continue;
    int task = 0;
    std::string address;
    for (const int part : in.Fields()) {
      if (part == kKey) task = static_cast<int>(in.Signed());
      if (part == kValue) address = in.Text();
    }
    tasks[task] = std::move(address);
  }
  if (!cluster.jobs.emplace(name, std::move(tasks)).second) {
    in.Refuse("the job ", Quote(name), " is given twice");
  }
}

void WriteJob(Writer& out, const std::string& name, const std::map<int, std::string>& tasks) {
  out.Text(Proto::Job::kNameFieldNumber, name);
  for (const auto& task : tasks) {
    out.Message(Proto::Job::kTasksFieldNumber, [&] {
      out.Number(kKey, task.first);
      out.Text(kValue, task.second);
    });
  }
}

SessionOptions ReadConfig(Reader& in) {
  using P = Proto::Config;
  SessionOptions options;
  for (const int field : in.Fields()) {
    if (field == P::kDeviceFiltersFieldNumber) options.device_filters.push_back(in.Text());
    if (field == P::kAllowSoftPlacementFieldNumber) options.allow_soft_placement = in.Bool();
    if (field == P::kOperationTimeoutInMsFieldNumber) options.operation_timeout = ReadTimeout(in);
    if (field == P::kIsolateSessionStateFieldNumber) options.isolate_session_state = in.Bool();
    if (field == P::kClusterFieldNumber) {
      in.Each(Proto::Cluster::kJobFieldNumber, [&] { ReadJob(in, options.cluster); });
    }
    if (field == P::kExperimentalFieldNumber) {
      in.Each(P::Experimental::kShareSessionStateInClusterspecPropagationFieldNumber,
              [&] { options.share_session_state_in_clusterspec_propagation = in.Bool(); });
    }
  }
  return options;
}

void WriteConfig(Writer& out, const SessionOptions& options) {
  using P = Proto::Config;
  WriteTexts(out, P::kDeviceFiltersFieldNumber, options.device_filters);
  out.Number(P::kAllowSoftPlacementFieldNumber, options.allow_soft_placement ? 1 : 0);
  WriteTimeout(out, P::kOperationTimeoutInMsFieldNumber, options.operation_timeout);
  out.Number(P::kIsolateSessionStateFieldNumber, options.isolate_session_state ? 1 : 0);
  if (!options.cluster.jobs.empty()) {
    out.Message(P::kClusterFieldNumber, [&] {
      for (const auto& job : options.cluster.jobs) {
        out.Message(Proto::Cluster::kJobFieldNumber, [&] { WriteJob(out, job.first, job.second); });
      }
    });
  }
  out.Message(P::kExperimentalFieldNumber, [&] {
    out.Number(P::Experimental::kShareSessionStateInClusterspecPropagationFieldNumber,
               options.share_session_state_in_clusterspec_propagation ? 1 : 0);
  });
}

StepSettings ReadSettings(Reader& in) {
  StepSettings settings;
  for (const int field : in.Fields()) {
    if (field == Proto::RunOptions::kTraceLevelFieldNumber) settings.traced = in.Bool();
    if (field == Proto::RunOptions::kTimeoutInMsFieldNumber) settings.timeout = ReadTimeout(in);
  }
  return settings;
}

std::pair<std::string, Tensor> ReadNamed(Reader& in) {
  std::pair<std::string, Tensor> named;
  for (const int field : in.Fields()) {
    if (field == Proto::NamedTensor::kNameFieldNumber) named.first = in.Text();
    if (field == Proto::NamedTensor::kTensorFieldNumber) named.second = ReadTensorProto(in);
  }
  return named;
}

void WriteNamed(Writer& out, int field, const std::string& name, const Tensor& tensor) {
  out.Message(field, [&] {
    out.Text(Proto::NamedTensor::kNameFieldNumber, name);
    out.Message(Proto::NamedTensor::kTensorFieldNumber, [&] { WriteTensorProto(out, tensor); });
  });
}

NodeTrace ReadNodeStats(Reader& in) {
  using P = Proto::NodeStats;
  NodeTrace node;
  for (const int field : in.Fields()) {
    if (field == P::kNameFieldNumber) node.node = in.Text();
    if (field == P::kStartNanosFieldNumber) node.start = absl::FromUnixNanos(in.Signed());
    if (field == P::kEndNanosFieldNumber) node.duration = absl::Nanoseconds(in.Signed());
  }
  return node;
}

void WriteNodeStats(Writer& out, const NodeTrace& node) {
  using P = Proto::NodeStats;
  out.Text(P::kNameFieldNumber, node.node);
  out.Number(P::kStartMicrosFieldNumber, absl::ToUnixMicros(node.start));
  out.Number(P::kStartNanosFieldNumber, absl::ToUnixNanos(node.start));
  for (const int field : {P::kOpEndMicrosFieldNumber, P::kEndMicrosFieldNumber}) {
    out.Number(field, absl::ToInt64Microseconds(node.duration));
  }
  for (const int field : {P::kOpEndNanosFieldNumber, P::kEndNanosFieldNumber}) {
    out.Number(field, absl::ToInt64Nanoseconds(node.duration));
  }
}

void ReadMetadata(Reader& in, std::vector<NodeTrace>& trace) {
  const auto read_device = [&] {
    const size_t first = trace.size();
    std::string device;
    for (const int field : in.Fields()) {
      if (field == Proto::DeviceStats::kDeviceFieldNumber) device = in.Text();
      if (field == Proto::DeviceStats::kNodeFieldNumber) trace.push_back(ReadNodeStats(in));
    }
    for (size_t i = first; i < trace.size(); ++i) trace[i].device = device;
  };
  in.Each(Proto::Metadata::kStatsFieldNumber,
          [&] { in.Each(Proto::Metadata::Stats::kDeviceFieldNumber, read_device); });
}

void WriteMetadata(Writer& out, int field, const std::vector<NodeTrace>& trace) {
  if (trace.empty()) return;
  std::map<std::string_view, std::vector<const NodeTrace*>> by_device;
  for (const NodeTrace& node : trace) by_device[node.device].push_back(&node);
  const auto write_devices = [&] {
    for (const auto& device : by_device) {
      out.Message(Proto::Metadata::Stats::kDeviceFieldNumber, [&] {
        out.Text(Proto::DeviceStats::kDeviceFieldNumber, device.first);
        for (const NodeTrace* const node : device.second) {
          out.Message(Proto::DeviceStats::kNodeFieldNumber, [&] { WriteNodeStats(out, *node); });
        }
      });
    }
  };
  out.Message(field, [&] { out.Message(Proto::Metadata::kStatsFieldNumber, write_devices); });
}

}  // namespace

void WriteTexts(Writer& out, int field, const std::vector<std::string>& texts) {
  for (const std::string& text : texts) out.Text(field, text);
}

CreateRequest ReadCreate(Reader& in) {
  CreateRequest request;
  for (const int field : in.Fields()) {
    if (field == Proto::Create::kGraphFieldNumber) request.graph = ReadGraph(in);
    if (field == Proto::Create::kConfigFieldNumber) request.options = ReadConfig(in);
    if (field == Proto::Create::kTargetFieldNumber) request.target = in.Text();
  }
  return request;
}

void WriteCreate(Writer& out, const CreateRequest& request) {
  out.Message(Proto::Create::kGraphFieldNumber, [&] { WriteGraph(out, request.graph); });
  out.Message(Proto::Create::kConfigFieldNumber, [&] { WriteConfig(out, request.options); });
  out.Text(Proto::Create::kTargetFieldNumber, request.target);
}

RunRequest ReadRun(Reader& in) {
  using P = Proto::Run;
  RunRequest request;
  StepRequest& step = request.step;
  for (const int field : in.Fields()) {
    if (field == P::kSessionFieldNumber) request.session = in.Text();
    if (field == P::kFeedFieldNumber) step.feeds.push_back(ReadNamed(in));
    if (field == P::kFetchFieldNumber) step.fetches.push_back(in.Text());
    if (field == P::kTargetFieldNumber) step.targets.push_back(in.Text());
    if (field == P::kOptionsFieldNumber) step.settings = ReadSettings(in);
    if (field == P::kPartialRunFieldNumber) step.partial_run = in.Text();
    if (field == P::kFailureInResponseFieldNumber) request.failure_in_response = in.Bool();
    if (field == P::kRequestIdFieldNumber) request.request_id = in.Unsigned();
  }
  return request;
}

void WriteRun(Writer& out, const RunRequest& request) {
  using P = Proto::Run;
  const StepRequest& step = request.step;
  out.Text(P::kSessionFieldNumber, request.session);
  for (const auto& [name, tensor] : step.feeds) WriteNamed(out, P::kFeedFieldNumber, name, tensor);
  WriteTexts(out, P::kFetchFieldNumber, step.fetches);
  WriteTexts(out, P::kTargetFieldNumber, step.targets);
  out.Message(P::kOptionsFieldNumber, [&] {
    constexpr int kFullTrace = 3;
    if (step.settings.traced) out.Number(Proto::RunOptions::kTraceLevelFieldNumber, kFullTrace);
    WriteTimeout(out, Proto::RunOptions::kTimeoutInMsFieldNumber, step.settings.timeout);
  });
  out.TextUnlessEmpty(P::kPartialRunFieldNumber, step.partial_run);
  out.Number(P::kFailureInResponseFieldNumber, request.failure_in_response ? 1 : 0);
}

StepResult ReadRan(Reader& in, const std::vector<std::string>& fetches) {
  using P = Proto::Ran;
  StepResult result;
  std::map<std::string, Tensor> tensors;
  uint64_t code = 0;
  std::string message;
  for (const int field : in.Fields()) {
    if (field == P::kTensorFieldNumber) tensors.insert(ReadNamed(in));
    if (field == P::kMetadataFieldNumber) ReadMetadata(in, result.trace);
    if (field == P::kFailureCodeFieldNumber) code = in.Unsigned();
    if (field == P::kFailureMessageFieldNumber) message = in.Text();
  }
  in.Fail(absl::Status(static_cast<absl::StatusCode>(code),
                       message.substr(0, message.rfind(kNodeMark))));
  for (const std::string& name : fetches) {
    result.tensors.push_back(tensors[name]);
    if (!result.tensors.back().valid()) in.Refuse("the response lacks the fetch ", Quote(name));
  }
  return result;
}

void WriteRan(Writer& out, const std::vector<std::string>& fetches,
              const absl::StatusOr<StepResult>& result) {
  using P = Proto::Ran;
  if (!result.ok()) {
    out.Number(P::kFailureCodeFieldNumber, result.status().raw_code());
    // A parser refuses the whole response if this is not UTF-8.
    out.Text(P::kFailureMessageFieldNumber,
             WithNodeMark(EscapeForOneLine(FromAbsl(result.status().message()))));
    return;
  }
  for (size_t i = 0; i < fetches.size(); ++i) {
    WriteNamed(out, P::kTensorFieldNumber, fetches[i], result->tensors[i]);
  }
  WriteMetadata(out, P::kMetadataFieldNumber, result->trace);
}

CallableSpec ReadCallable(Reader& in) {
  using P = Proto::Callable;
  CallableSpec spec;
  for (const int field : in.Fields()) {
    if (field == P::kFeedFieldNumber) spec.cut.feeds.push_back(in.Text());
    if (field == P::kFetchFieldNumber) spec.cut.fetches.push_back(in.Text());
    if (field == P::kTargetFieldNumber) spec.cut.targets.push_back(in.Text());
    if (field == P::kOptionsFieldNumber) spec.settings = ReadSettings(in);
    if (field != P::kConnectionFieldNumber) continue;
    auto& [from, to] = spec.connections.emplace_back();
    for (const int part : in.Fields()) {
      if (part == P::Connection::kFromFieldNumber) from = in.Text();
      if (part == P::Connection::kToFieldNumber) to = in.Text();
    }
  }
  return spec;
}

void WriteCallable(Writer& out, const GraphCut& cut) {
  WriteTexts(out, Proto::Callable::kFeedFieldNumber, cut.feeds);
  WriteTexts(out, Proto::Callable::kFetchFieldNumber, cut.fetches);
  WriteTexts(out, Proto::Callable::kTargetFieldNumber, cut.targets);
}

StepResult ReadCalled(Reader& in) {
  StepResult result;
  in.Each(Proto::Called::kFetchFieldNumber, [&] { result.tensors.push_back(ReadTensorProto(in)); });
  return result;
}

void WriteCalled(Writer& out, const StepResult& result) {
  for (const Tensor& tensor : result.tensors) {
    out.Message(Proto::Called::kFetchFieldNumber, [&] { WriteTensorProto(out, tensor); });
  }
  WriteMetadata(out, Proto::Called::kMetadataFieldNumber, result.trace);
}

DeviceList ReadDevices(Reader& in) {
  DeviceList devices;
  for (const int field : in.Fields()) {
    const bool local = field == Proto::Devices::kLocalFieldNumber;
    if (!local && field != Proto::Devices::kRemoteFieldNumber) continue;
    (local ? devices.local : devices.remote).push_back(in.TextOf(Proto::Device::kNameFieldNumber));
  }
  return devices;
}

void WriteDevices(Writer& out, const DeviceList& devices) {
  // TensorFlow reports this for any CPU, whatever memory it has.
  constexpr int64_t kNominalMemory = int64_t{256} << 20;
  const auto write = [&](int field, const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      out.Message(field, [&] {
        out.Text(Proto::Device::kNameFieldNumber, name);
        out.Text(Proto::Device::kTypeFieldNumber, name.ends_with("/device:GPU:0") ? "GPU" : "CPU");
        out.Number(Proto::Device::kMemoryLimitFieldNumber, kNominalMemory);
        // A device never starts afresh within a session. A double is written as a fixed64 is.
        out.Double(Proto::Device::kIncarnationFieldNumber,
                   std::bit_cast<double>(Digest::Of(name).low >> 2 | 1));
      });
    }
  };
  write(Proto::Devices::kLocalFieldNumber, devices.local);
  write(Proto::Devices::kRemoteFieldNumber, devices.remote);
}

}  // namespace muster::cluster::internal
