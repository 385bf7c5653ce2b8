#include "muster/cluster/internal/frame_codec.h"

#include <cstdlib>
#include <mutex>
#include <utility>

#include "muster/base/support/system/memory_limit.h"
#include "muster/cluster/task/forwarding.h"
#include "muster/kernels/support/variants.h"
#include "muster/proto/cluster_service.fields.h"
#include "muster/rpc/support/failure.h"
#include "muster/service/support/key_codec.h"

namespace muster::cluster::internal {
namespace {

using Carried = v1::CarriedTensor;
using Proto = v1::ClusterFrame;

constexpr size_t kLargestWhole = 256 << 10;

// glibc gives free memory back to the system beyond twice the largest block that it has unmapped.
// Until that is some megabytes, gRPC faults in its read buffers afresh for each chunk, which
// doubles the time of a transfer.
void LetMallocKeepReadBuffers() {
  static std::once_flag once;
  std::call_once(once, [] {
    void* volatile const block = std::malloc(16 << 20);
    std::free(block);
  });
}

class FrameWriter {
 public:
  FrameWriter(Writer& out, std::vector<Rope>& chunks) : out_(out), chunks_(chunks) {}

  void operator()(const Hello& hello) {
    using P = Proto::Hello;
    out_.Message(Proto::kHelloFieldNumber, [&] {
      out_.Text(P::kSessionFieldNumber, hello.session);
      out_.Number(P::kFromFieldNumber, hello.from);
      out_.Number(P::kToFieldNumber, hello.to);
      for (const Member& member : hello.members) {
        out_.Message(P::kMemberFieldNumber, [&] {
          out_.Text(P::Member::kJobFieldNumber, member.job);
          out_.Number(P::Member::kTaskFieldNumber, member.task);
          out_.Text(P::Member::kAddressFieldNumber, member.address);
        });
      }
      Flag(P::kIsolatedFieldNumber, hello.isolated);
    });
  }

  void operator()(const Census& census) {
    out_.Message(Proto::kCensusFieldNumber, [&] {
      out_.PackedNumbers(Proto::Census::kCpusFieldNumber, census.cpus);
      out_.PackedNumbers(Proto::Census::kMembersWithGpuFieldNumber, census.members_with_gpu);
    });
  }

  void operator()(const Registration& registration) {
    using P = Proto::Register;
    out_.Message(Proto::kRegistrationFieldNumber, [&] {
      out_.Number(P::kProgramFieldNumber, registration.program);
      for (const Segment& segment : registration.part.segments) {
        out_.Message(P::kSegmentFieldNumber, [&] { WriteSegment(segment); });
      }
      Flag(P::kHasBranchesFieldNumber, registration.part.has_branches);
      Flag(P::kTracedFieldNumber, registration.part.traced);
    });
  }

  void operator()(const Data& data) {
    using P = Proto::Data;
    out_.Message(Proto::kDataFieldNumber, [&] {
      out_.Number(P::kStepFieldNumber, data.id.step);
      out_.Number(P::kProgramFieldNumber, data.id.program);
      WriteKey(out_, P::kKeyFieldNumber, data.id.key);
      for (const auto& wire : data.wires) {
        out_.Message(P::kWireFieldNumber, [&] {
          out_.Number(P::Wire::kWireFieldNumber, wire.first);
          WriteTensor(P::Wire::kTensorFieldNumber, wire.second);
        });
      }
      Flag(P::kDoneFieldNumber, data.done);
      WriteStatus(P::kFailureFieldNumber, data.failure);
      for (const Data::Timing& timing : data.timings) {
        out_.Message(P::kTimingFieldNumber, [&] {
          out_.Number(P::Timing::kSegmentFieldNumber, timing.segment);
          out_.Number(P::Timing::kStartNanosFieldNumber, timing.start_nanos);
          out_.Number(P::Timing::kNanosFieldNumber, timing.nanos);
        });
      }
    });
  }

  void operator()(const FunctionCall& call) {
    using P = Proto::Call;
    out_.Message(Proto::kCallFieldNumber, [&] {
      out_.Number(P::kDeviceFieldNumber, call.device);
      out_.Number(P::kDigestHighFieldNumber, call.digest.high);
      out_.Number(P::kDigestLowFieldNumber, call.digest.low);
      if (call.function) {
        out_.Message(P::kFunctionFieldNumber, [&] { WriteGraph(out_, *call.function); });
      }
      for (const Tensor& argument : call.arguments) WriteTensor(P::kArgumentFieldNumber, argument);
      WriteKey(out_, P::kKeyFieldNumber, call.key);
      out_.Number(P::kDepthFieldNumber, call.depth);
    });
  }

  void operator()(const ResetState& reset) {
    out_.Message(Proto::kResetFieldNumber, [&] {
      for (const auto& name : reset.containers)
        out_.Text(Proto::Reset::kContainerFieldNumber, name);
    });
  }

  void operator()(const LinkLost& lost) {
    out_.Message(Proto::kLostFieldNumber, [&] {
      out_.Number(Proto::Lost::kMemberFieldNumber, lost.member);
      WriteStatus(Proto::Lost::kFailureFieldNumber, lost.failure);
    });
  }

  void operator()(const Answer& answer) {
    using P = Proto::Reply;
    out_.Message(Proto::kReplyFieldNumber, [&] {
      WriteStatus(P::kFailureFieldNumber, answer.failure);
      for (const Tensor& result : answer.results) WriteTensor(P::kResultFieldNumber, result);
      out_.Number(P::kCpusFieldNumber, answer.cpus);
      Flag(P::kNeedsFunctionFieldNumber, answer.needs_function);
      Flag(P::kHasGpuFieldNumber, answer.has_gpu);
    });
  }

  void operator()(ForgetProgram f) { out_.Number(Proto::kForgetProgramFieldNumber, f.program); }
  void operator()(AbortStep abort) { out_.Number(Proto::kAbortStepFieldNumber, abort.step); }
  void operator()(CancelRequest c) { out_.Number(Proto::kCancelRequestFieldNumber, c.request); }
  void operator()(Goodbye /*goodbye*/) { Flag(Proto::kGoodbyeFieldNumber, true); }

 private:
  void Flag(int field, bool value) {
    if (value) out_.Number(field, 1);
  }

  void WriteStatus(int field, const absl::Status& status) {
    if (!status.ok()) out_.Message(field, [&] { WriteFailure(out_, status); });
  }

  void WriteSegment(const Segment& segment) {
    using P = Proto::Register;
    out_.Number(P::Segment::kDeviceFieldNumber, segment.device);
    out_.Message(P::Segment::kGraphFieldNumber, [&] { WriteGraph(out_, segment.graph); });
    for (size_t i = 0; i < segment.inputs.size(); ++i) {
      out_.Message(P::Segment::kInputFieldNumber, [&] {
        out_.Number(P::Input::kWireFieldNumber, segment.inputs[i]);
        out_.Text(P::Input::kTensorFieldNumber, segment.cut.feeds[i]);
      });
    }
    for (size_t i = 0; i < segment.outputs.size(); ++i) {
      out_.Message(P::Segment::kOutputFieldNumber, [&] {
        out_.Number(P::Output::kWireFieldNumber, segment.outputs[i].wire);
        out_.PackedNumbers(P::Output::kMemberFieldNumber, segment.outputs[i].members);
        Flag(P::Output::kLeavesDeviceFieldNumber, segment.outputs[i].leaves_device);
        out_.Text(P::Output::kTensorFieldNumber, segment.cut.fetches[i]);
      });
    }
    for (const auto& name : segment.cut.targets) out_.Text(P::Segment::kTargetFieldNumber, name);
  }

  void WriteTensor(int field, const Tensor& tensor, int depth = 0) {
    if (!CheckNesting(out_, depth, "variant")) return;
    out_.Message(field, [&] {
      if (tensor.dtype() == DType::kResource || tensor.dtype() == DType::kVariant) {
        WriteObject(tensor, depth);
      } else if (tensor.valid() && !WriteChunks(tensor)) {
        out_.Message(Carried::kWholeFieldNumber, [&] { WriteTensorProto(out_, tensor); });
      }
    });
  }

  bool WriteChunks(const Tensor& tensor) {
    if (tensor.MemorySize() <= kLargestWhole) return false;
    const absl::StatusOr<Shipment> shipment = Ship(tensor);
    out_.Fail(shipment.status());
    if (!shipment.ok() || !shipment->chunked) return false;
    for (const Rope& chunk : shipment->messages) {
      absl::StatusOr<Rope> frame =
          Encode([&](Writer& out) { out.Bytes(Proto::kChunkFieldNumber, chunk); });
      out_.Fail(frame.status());
      if (frame.ok()) chunks_.push_back(*std::move(frame));
    }
    Flag(Carried::kChunkedFieldNumber, true);
    return true;
  }

  void WriteObject(const Tensor& tensor, int depth) {
    using P = Carried::Items;
    const auto write_items = [&](const std::vector<Tensor>& items) {
      for (const Tensor& item : items) WriteTensor(P::kItemFieldNumber, item, depth + 1);
    };
    if (const auto* const handle = tensor.object<ForeignHandle>()) {
      out_.Message(Carried::kHandleFieldNumber, [&] {
        out_.Text(Carried::Handle::kDeviceFieldNumber, handle->device.ToString());
        out_.Number(Carried::Handle::kIdFieldNumber, handle->id);
      });
    } else if (const auto* const list = tensor.object<TensorList>()) {
      out_.Message(Carried::kListFieldNumber, [&] {
        write_items(list->items);
        out_.Number(P::kDtypeFieldNumber, static_cast<uint64_t>(list->dtype));
        out_.Message(P::kElementShapeFieldNumber,
                     [&] { WriteShapeProto(out_, list->element_shape); });
        out_.Number(P::kCapacityFieldNumber, list->capacity);
      });
    } else if (const auto* const optional = tensor.object<OptionalValue>()) {
      out_.Message(Carried::kOptionalFieldNumber, [&] {
        write_items(optional->components);
        Flag(P::kHasValueFieldNumber, optional->has_value);
      });
    } else if (const auto* const rows = tensor.object<VariantRows>()) {
      out_.Message(Carried::kRowsFieldNumber, [&] { write_items(rows->rows); });
    } else if (tensor.object<Object>() == nullptr) {
      out_.Number(Carried::kRefersToNothingFieldNumber, static_cast<uint64_t>(tensor.dtype()));
    } else {
      out_.Fail(Unimplemented("a dataset, or any variant but a list or an optional, cannot leave ",
                              "its task; read it there, and send its elements"));
    }
  }

  Writer& out_;
  std::vector<Rope>& chunks_;
};

class FrameReader {
 public:
  FrameReader(Reader& in, std::deque<Tensor>& assembled) : in_(in), assembled_(assembled) {}

  // Nothing for a field that is no body.
  std::optional<Frame::Body> ReadBody(int field) {
    switch (field) {
      case Proto::kHelloFieldNumber:
        return ReadHello();
      case Proto::kCensusFieldNumber: {
        Census census;
        for (const int field : in_.Fields()) {
          if (field == Proto::Census::kCpusFieldNumber) in_.AppendVarints(census.cpus);
          if (field == Proto::Census::kMembersWithGpuFieldNumber)
            in_.AppendVarints(census.members_with_gpu);
        }
        return census;
      }
      case Proto::kRegistrationFieldNumber:
        return ReadRegistration();
      case Proto::kForgetProgramFieldNumber:
        return ForgetProgram{in_.Unsigned()};
      case Proto::kDataFieldNumber:
        return ReadData();
      case Proto::kAbortStepFieldNumber:
        return AbortStep{in_.Unsigned()};
      case Proto::kCallFieldNumber:
        return ReadCall();
      case Proto::kCancelRequestFieldNumber:
        return CancelRequest{in_.Unsigned()};
      case Proto::kResetFieldNumber: {
        ResetState reset;
        in_.Each(Proto::Reset::kContainerFieldNumber,
                 [&] { reset.containers.push_back(in_.Text()); });
        return reset;
      }
      case Proto::kGoodbyeFieldNumber:
        return Goodbye();
      case Proto::kLostFieldNumber:
        return ReadLost();
      case Proto::kReplyFieldNumber:
        return ReadAnswer();
      default:
        return std::nullopt;
    }
  }

 private:
  int Int() { return static_cast<int>(in_.Signed()); }

  Hello ReadHello() {
    using P = Proto::Hello;
    Hello hello;
    for (const int field : in_.Fields()) {
      if (field == P::kSessionFieldNumber) hello.session = in_.Text();
      if (field == P::kFromFieldNumber) hello.from = Int();
      if (field == P::kToFieldNumber) hello.to = Int();
      if (field == P::kIsolatedFieldNumber) hello.isolated = in_.Bool();
      if (field != P::kMemberFieldNumber) continue;
      if (hello.members.size() == kMaxMembers) in_.Refuse("a session has too many members");
      Member& member = hello.members.emplace_back();
      for (const int part : in_.Fields()) {
        if (part == P::Member::kJobFieldNumber) member.job = in_.Text();
        if (part == P::Member::kTaskFieldNumber) member.task = Int();
        if (part == P::Member::kAddressFieldNumber) member.address = in_.Text();
      }
    }
    return hello;
  }

  Registration ReadRegistration() {
    using P = Proto::Register;
    Registration registration;
    Part& part = registration.part;
    for (const int field : in_.Fields()) {
      if (field == P::kProgramFieldNumber) registration.program = in_.Unsigned();
      if (field == P::kSegmentFieldNumber) ReadSegment(part.segments.emplace_back());
      if (field == P::kHasBranchesFieldNumber) part.has_branches = in_.Bool();
      if (field == P::kTracedFieldNumber) part.traced = in_.Bool();
    }
    return registration;
  }

  void ReadSegment(Segment& segment) {
    using P = Proto::Register::Segment;
    for (const int field : in_.Fields()) {
      if (field == P::kDeviceFieldNumber) segment.device = Int();
      if (field == P::kGraphFieldNumber) segment.graph = ReadGraph(in_);
      if (field == P::kTargetFieldNumber) segment.cut.targets.push_back(in_.Text());
      if (field == P::kInputFieldNumber) {
        ReadInput(segment.inputs.emplace_back(), segment.cut.feeds.emplace_back());
      }
      if (field == P::kOutputFieldNumber) {
        ReadOutput(segment.outputs.emplace_back(), segment.cut.fetches.emplace_back());
      }
    }
  }

  void ReadInput(Wire& wire, std::string& tensor) {
    for (const int field : in_.Fields()) {
      if (field == Proto::Register::Input::kWireFieldNumber) wire = in_.Signed();
      if (field == Proto::Register::Input::kTensorFieldNumber) tensor = in_.Text();
    }
  }

  void ReadOutput(Segment::Output& output, std::string& tensor) {
    using P = Proto::Register::Output;
    for (const int field : in_.Fields()) {
      if (field == P::kWireFieldNumber) output.wire = in_.Signed();
      if (field == P::kMemberFieldNumber) in_.AppendVarints(output.members);
      if (field == P::kLeavesDeviceFieldNumber) output.leaves_device = in_.Bool();
      if (field == P::kTensorFieldNumber) tensor = in_.Text();
    }
  }

  Data ReadData() {
    using P = Proto::Data;
    Data data;
    for (const int field : in_.Fields()) {
      if (field == P::kStepFieldNumber) data.id.step = in_.Unsigned();
      if (field == P::kProgramFieldNumber) data.id.program = in_.Unsigned();
      if (field == P::kKeyFieldNumber) data.id.key = ReadKey(in_);
      if (field == P::kDoneFieldNumber) data.done = in_.Bool();
      if (field == P::kFailureFieldNumber) data.failure = ReadFailure(in_);
      if (field == P::kTimingFieldNumber) data.timings.push_back(ReadTiming());
      if (field != P::kWireFieldNumber) continue;
      auto& [wire, tensor] = data.wires.emplace_back();
      for (const int part : in_.Fields()) {
        if (part == P::Wire::kWireFieldNumber) wire = in_.Signed();
        if (part == P::Wire::kTensorFieldNumber) tensor = ReadTensor();
      }
    }
    return data;
  }

  Data::Timing ReadTiming() {
    using P = Proto::Data::Timing;
    Data::Timing timing;
    for (const int field : in_.Fields()) {
      if (field == P::kSegmentFieldNumber) timing.segment = in_.Unsigned();
      if (field == P::kStartNanosFieldNumber) timing.start_nanos = in_.Signed();
      if (field == P::kNanosFieldNumber) timing.nanos = in_.Signed();
    }
    return timing;
  }

  FunctionCall ReadCall() {
    using P = Proto::Call;
    FunctionCall call;
    for (const int field : in_.Fields()) {
      if (field == P::kDeviceFieldNumber) call.device = Int();
      if (field == P::kDigestHighFieldNumber) call.digest.high = in_.Unsigned();
      if (field == P::kDigestLowFieldNumber) call.digest.low = in_.Unsigned();
      if (field == P::kFunctionFieldNumber) call.function = ReadGraph(in_);
      if (field == P::kArgumentFieldNumber) call.arguments.push_back(ReadTensor());
      if (field == P::kKeyFieldNumber) call.key = ReadKey(in_);
      if (field == P::kDepthFieldNumber) call.depth = Int();
    }
    return call;
  }

  LinkLost ReadLost() {
    LinkLost lost{.failure = absl::UnavailableError("a link was lost")};
    for (const int field : in_.Fields()) {
      if (field == Proto::Lost::kMemberFieldNumber) lost.member = Int();
      if (field == Proto::Lost::kFailureFieldNumber) lost.failure = ReadFailure(in_);
    }
    return lost;
  }

  Answer ReadAnswer() {
    using P = Proto::Reply;
    Answer answer;
    for (const int field : in_.Fields()) {
      if (field == P::kFailureFieldNumber) answer.failure = ReadFailure(in_);
      if (field == P::kResultFieldNumber) answer.results.push_back(ReadTensor());
      if (field == P::kCpusFieldNumber) answer.cpus = Int();
      if (field == P::kNeedsFunctionFieldNumber) answer.needs_function = in_.Bool();
      if (field == P::kHasGpuFieldNumber) answer.has_gpu = in_.Bool();
    }
    return answer;
  }

  Tensor ReadTensor(int depth = 0) {
    Tensor tensor;
    if (!CheckNesting(in_, depth, "variant")) return tensor;
    for (const int field : in_.Fields()) {
      if (field == Carried::kWholeFieldNumber) tensor = ReadTensorProto(in_);
      if (field == Carried::kChunkedFieldNumber) tensor = TakeAssembled();
      if (field == Carried::kHandleFieldNumber) tensor = ReadHandle();
      if (field == Carried::kListFieldNumber || field == Carried::kOptionalFieldNumber ||
          field == Carried::kRowsFieldNumber) {
        tensor = ReadItems(field, depth);
      }
      if (field == Carried::kRefersToNothingFieldNumber) {
        tensor = in_.Unsigned() == v1::DT_RESOURCE ? Tensor::Resource(nullptr)
                                                   : Tensor::Variant(nullptr);
      }
    }
    return tensor;
  }

  Tensor TakeAssembled() {
    if (assembled_.empty()) {
      in_.Refuse("a tensor's chunks are missing");
      return {};
    }
    Tensor tensor = std::move(assembled_.front());
    assembled_.pop_front();
    return tensor;
  }

  Tensor ReadHandle() {
    DeviceName device;
    uint64_t id = 0;
    for (const int field : in_.Fields()) {
      if (field == Carried::Handle::kDeviceFieldNumber)
        device = in_.Take(DeviceName::Parse(in_.Text()));
      if (field == Carried::Handle::kIdFieldNumber) id = in_.Unsigned();
    }
    return Tensor::Resource(std::make_shared<ForeignHandle>(std::move(device), id));
  }

  Tensor ReadItems(int form, int depth) {
    using P = Carried::Items;
    const auto list = std::make_shared<TensorList>();
    bool has_value = false;
    for (const int field : in_.Fields()) {
      if (field == P::kItemFieldNumber) list->items.push_back(ReadTensor(depth + 1));
      if (field == P::kDtypeFieldNumber) list->dtype = static_cast<DType>(in_.Unsigned() & 0xff);
      if (field == P::kElementShapeFieldNumber) list->element_shape = ReadShapeProto(in_);
      if (field == P::kCapacityFieldNumber) list->capacity = in_.Signed();
      if (field == P::kHasValueFieldNumber) has_value = in_.Bool();
    }
    std::vector<Tensor>& items = list->items;
    for (const Tensor& item : items) {
      const bool fits = form == Carried::kListFieldNumber
                            ? !item.valid() || item.dtype() == list->dtype
                            : item.valid();
      if (!fits) in_.Refuse("a variant holds an item of the wrong type");
    }
    if (form == Carried::kListFieldNumber) return Tensor::Variant(list);
    if (form == Carried::kOptionalFieldNumber) {
      return MakeOptional(has_value ? std::optional(std::move(items)) : std::nullopt);
    }
    return in_.Take(MakeVariantRows(std::ssize(items), [&](int64_t row) { return items[row]; }));
  }

  Reader& in_;
  std::deque<Tensor>& assembled_;
};

}  // namespace

absl::StatusOr<std::vector<Rope>> EncodeFrame(const Frame& frame) {
  std::vector<Rope> messages;
  MUSTER_ASSIGN_OR_RETURN(Rope last, Encode([&](Writer& out) {
                            if (frame.request != 0)
                              out.Number(Proto::kRequestFieldNumber, frame.request);
                            std::visit(FrameWriter(out, messages), frame.body);
                          }));
  messages.push_back(std::move(last));
  return messages;
}

absl::StatusOr<std::optional<Frame>> FrameDecoder::Add(const Received& message) {
  return Decode(message.pieces, [&](Reader& in) -> std::optional<Frame> {
    uint64_t request = 0;
    std::optional<Frame::Body> body;
    for (const int field : in.Fields()) {
      if (field == Proto::kRequestFieldNumber) {
        request = in.Unsigned();
      } else if (field != Proto::kChunkFieldNumber) {
        if (auto read = FrameReader(in, assembled_).ReadBody(field)) body = std::move(read);
      } else if (const std::optional<Value> value = assembler_.Add(in)) {
        if (!value->is_tensor()) in.Refuse("only a tensor may come in chunks");
        // A large tensor was checked when it was allocated. This holds any number of small ones.
        if (!HasMemoryFor(kLargestWhole)) in.Fail(MemoryLimitError());
        if (in.ok()) assembled_.push_back(value->tensor());
      } else {
        LetMallocKeepReadBuffers();
      }
    }
    if (!body) return std::nullopt;
    assembled_.clear();
    return Frame{*std::move(body), request};
  });
}

}  // namespace muster::cluster::internal
