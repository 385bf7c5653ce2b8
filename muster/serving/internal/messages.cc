#include "muster/serving/internal/messages.h"

#include <utility>

#include "muster/proto/function_service.fields.h"
#include "muster/rpc/support/failure.h"

namespace muster::serving::internal {
namespace {

using ::muster::internal::Encode;
using ::muster::internal::Shipment;
using ::muster::internal::ValueReading;
using ::muster::internal::Writer;
using Parameter = v1::Type::Tuple::Element;

// A value that takes less memory than this is sure to fit a message, and skips the attempt to cut
// it.
constexpr size_t kSurelySmall = 32 << 10;

Value ReadWholeValue(Reader& in) {
  ValueReading reading;
  return ReadValue(in, reading);
}

void ReadChunk(Reader& in, Assembler& assembler, Letter& letter) {
  std::optional<Value> whole;
  const absl::Status status = in.Try([&] { whole = assembler.Add(in); });
  if (!status.ok()) letter.content = status;
  if (status.ok() && whole) letter.content = *std::move(whole);
}

Letter ReadResult(Reader& in, Assembler& assembler) {
  Letter letter{.content = Value()};
  for (const int field : in.Fields()) {
    if (field == v1::FunctionResult::kIdFieldNumber) {
      letter.id = in.Unsigned();
    } else if (field == v1::FunctionResult::kValueFieldNumber) {
      const absl::Status status = in.Try([&] { letter.content = ReadWholeValue(in); });
      if (!status.ok()) letter.content = status;
    } else if (field == v1::FunctionResult::kChunkFieldNumber) {
      letter.content.reset();
      ReadChunk(in, assembler, letter);
    } else if (field == v1::FunctionResult::kFailureFieldNumber) {
      letter.content = ReadFailure(in);
    }
  }
  return letter;
}

FunctionInfo ReadFunction(Reader& in) {
  FunctionInfo function;
  std::vector<Type> types;
  std::vector<std::string> names;
  for (const int field : in.Fields()) {
    if (field == v1::FunctionSignature::kNameFieldNumber) function.name = in.Text();
    if (field == v1::FunctionSignature::kResultFieldNumber)
      function.signature.result = ReadType(in);
    if (field == v1::FunctionSignature::kBatchSizeFieldNumber) function.batch_size = in.Signed();
    if (field != v1::FunctionSignature::kParameterFieldNumber) continue;
    types.emplace_back();
    names.emplace_back();
    for (const int part : in.Fields()) {
      if (part == Parameter::kNameFieldNumber) names.back() = in.Text();
      if (part == Parameter::kValueFieldNumber) types.back() = ReadType(in).value_or(Type());
    }
  }
  function.signature.parameters = Type::Tuple(std::move(types), std::move(names));
  return function;
}

void WriteFunction(Writer& out, const FunctionInfo& function) {
  out.Text(v1::FunctionSignature::kNameFieldNumber, function.name);
  const Type& parameters = function.signature.parameters;
  for (size_t i = 0; i < parameters.elements().size(); ++i) {
    out.Message(v1::FunctionSignature::kParameterFieldNumber, [&] {
      out.TextUnlessEmpty(Parameter::kNameFieldNumber, parameters.names()[i]);
      out.Message(Parameter::kValueFieldNumber, [&] { WriteType(out, parameters.elements()[i]); });
    });
  }
  if (const std::optional<Type>& result = function.signature.result) {
    out.Message(v1::FunctionSignature::kResultFieldNumber, [&] { WriteType(out, *result); });
  }
  out.Number(v1::FunctionSignature::kBatchSizeFieldNumber, function.batch_size);
}

void WriteList(Writer& out, std::span<const FunctionInfo> functions) {
  for (const FunctionInfo& function : functions) {
    out.Message(v1::FunctionList::kFunctionFieldNumber, [&] { WriteFunction(out, function); });
  }
}

void WriteResult(Writer& out, uint64_t id, const Value* result) {
  out.Number(v1::FunctionResult::kIdFieldNumber, id);
  if (result == nullptr) return;
  out.Message(v1::FunctionResult::kValueFieldNumber, [&] { WriteValue(out, *result, {}); });
}

using WriteFields = absl::FunctionRef<void(Writer&)>;

// One message, whose field `field` holds what `write` writes.
absl::StatusOr<std::vector<Rope>> Enclose(int field, WriteFields write) {
  std::vector<Rope> messages(1);
  MUSTER_ASSIGN_OR_RETURN(messages[0],
                          Encode([&](Writer& out) { out.Message(field, [&] { write(out); }); }));
  return messages;
}

// As Enclose, once for each chunk of a large value. Gives no message if the value is small.
absl::StatusOr<std::vector<Rope>> EncloseChunks(int field, WriteFields write, int chunk_field,
                                                const Value& value) {
  MUSTER_ASSIGN_OR_RETURN(Shipment shipment, ::muster::internal::Ship(value));
  if (!shipment.chunked) return std::vector<Rope>();
  for (Rope& chunk : shipment.messages) {
    MUSTER_ASSIGN_OR_RETURN(std::vector<Rope> one, Enclose(field, [&](Writer& out) {
                              write(out);
                              out.Bytes(chunk_field, chunk);
                            }));
    chunk = std::move(one[0]);
  }
  return std::move(shipment.messages);
}

absl::StatusOr<std::vector<Rope>> TryEncodeResult(uint64_t id, const Value* result) {
  constexpr int kResult = v1::FunctionResponses::kResultFieldNumber;
  if (result != nullptr && result->MemorySize() >= kSurelySmall) {
    auto chunks = EncloseChunks(
        kResult, [&](Writer& out) { WriteResult(out, id, nullptr); },
        v1::FunctionResult::kChunkFieldNumber, *result);
    if (!chunks.ok() || !chunks->empty()) return chunks;
  }
  return Enclose(kResult, [&](Writer& out) { WriteResult(out, id, result); });
}

Rope EncodeNumber(int field, uint64_t number) {
  return Encode([&](Writer& out) { out.Number(field, number); }).value_or(Rope());
}

}  // namespace

absl::Status UnknownFunction(std::string_view name, std::span<const FunctionInfo> known) {
  std::vector<std::string> names;
  for (const FunctionInfo& function : known) names.push_back(Quote(function.name));
  return NotFound("there is no function ", Quote(name), "; the server has ", Join(names, ", "));
}

Letter ReadCall(Reader& in, Assembler& assembler) {
  Letter letter;
  std::vector<Value> arguments;
  absl::Status status;
  bool chunked = false;
  for (const int field : in.Fields()) {
    if (field == v1::FunctionCall::kIdFieldNumber) {
      letter.id = in.Unsigned();
    } else if (field == v1::FunctionCall::kFunctionFieldNumber) {
      letter.function = in.Text();
    } else if (field == v1::FunctionCall::kArgumentFieldNumber) {
      const absl::Status read = in.Try([&] { arguments.push_back(ReadWholeValue(in)); });
      if (!read.ok()) status.Update(Annotate(read, "arg[", arguments.size() - 1, "]"));
    } else if (field == v1::FunctionCall::kChunkFieldNumber) {
      chunked = true;
      ReadChunk(in, assembler, letter);
    } else if (field == v1::FunctionCall::kTimeoutSecondsFieldNumber) {
      const double seconds = in.Double();
      if (seconds > 0) letter.timeout = absl::Seconds(seconds);
      if (!(seconds >= 0)) status.Update(InvalidArgument("a timeout cannot be ", seconds));
    }
  }
  if (!chunked) letter.content = Value::Tuple(std::move(arguments));
  if (letter.content && letter.content->ok() && !(*letter.content)->is_tuple()) {
    status.Update(InvalidArgument("a call's chunks must make a tuple of its arguments"));
  }
  if (letter.content && !status.ok()) letter.content = status;
  return letter;
}

Requests ReadRequests(Reader& in, Assembler& assembler) {
  Requests requests;
  for (const int field : in.Fields()) {
    if (field == v1::FunctionRequests::kListFunctionsFieldNumber) {
      requests.list_functions = in.Bool();
    } else if (field == v1::FunctionRequests::kCallFieldNumber) {
      requests.calls.push_back(ReadCall(in, assembler));
    } else if (field == v1::FunctionRequests::kCancelFieldNumber) {
      in.AppendVarints(requests.cancelled);
    }
  }
  return requests;
}

Responses ReadResponses(Reader& in, Assembler& assembler) {
  Responses responses;
  for (const int field : in.Fields()) {
    if (field == v1::FunctionResponses::kResultFieldNumber) {
      responses.results.push_back(ReadResult(in, assembler));
    } else if (field == v1::FunctionResponses::kFunctionsFieldNumber) {
      std::vector<FunctionInfo>& functions = responses.functions.emplace();
      in.Each(v1::FunctionList::kFunctionFieldNumber,
              [&] { functions.push_back(ReadFunction(in)); });
    }
  }
  return responses;
}

Rope EncodeGreeting() { return EncodeNumber(v1::FunctionRequests::kListFunctionsFieldNumber, 1); }

Rope EncodeCancel(uint64_t id) {
  return EncodeNumber(v1::FunctionRequests::kCancelFieldNumber, id);
}

absl::StatusOr<std::vector<Rope>> EncodeCall(uint64_t id, std::string_view function,
                                             std::span<const Value> arguments) {
  constexpr int kCall = v1::FunctionRequests::kCallFieldNumber;
  const auto write_heading = [&](Writer& out) {
    out.Number(v1::FunctionCall::kIdFieldNumber, id);
    out.Text(v1::FunctionCall::kFunctionFieldNumber, function);
  };
  size_t bytes = 0;
  for (const Value& argument : arguments) bytes += argument.MemorySize();
  if (bytes >= kSurelySmall) {
    auto chunks = EncloseChunks(kCall, write_heading, v1::FunctionCall::kChunkFieldNumber,
                                Value::Tuple({arguments.begin(), arguments.end()}));
    if (!chunks.ok() || !chunks->empty()) return chunks;
  }
  return Enclose(kCall, [&](Writer& out) {
    write_heading(out);
    for (const Value& argument : arguments) {
      out.Message(v1::FunctionCall::kArgumentFieldNumber, [&] { WriteValue(out, argument, {}); });
    }
  });
}

absl::StatusOr<Rope> EncodeListResponse(std::span<const FunctionInfo> functions) {
  return Encode([&](Writer& out) {
    out.Message(v1::FunctionResponses::kFunctionsFieldNumber, [&] { WriteList(out, functions); });
  });
}

std::vector<Rope> EncodeResult(uint64_t id, const Value* result) {
  absl::StatusOr<std::vector<Rope>> messages = TryEncodeResult(id, result);
  return messages.ok() ? *std::move(messages) : EncodeFailure(id, messages.status());
}

std::optional<Rope> EncodeSmallResults(std::span<const absl::StatusOr<Value>> results,
                                       absl::FunctionRef<uint64_t(size_t)> id_of) {
  size_t bytes = 0;
  for (const absl::StatusOr<Value>& result : results) {
    bytes += result.ok() ? result->MemorySize() : kSurelySmall;
    if (bytes >= kSurelySmall) return std::nullopt;
  }
  absl::StatusOr<Rope> message = Encode([&](Writer& out) {
    for (size_t i = 0; i < results.size(); ++i) {
      out.Message(v1::FunctionResponses::kResultFieldNumber,
                  [&] { WriteResult(out, id_of(i), &*results[i]); });
    }
  });
  if (!message.ok()) return std::nullopt;
  return *std::move(message);
}

std::vector<Rope> EncodeFailure(uint64_t id, const absl::Status& failure) {
  const auto write = [&](Writer& out) {
    out.Number(v1::FunctionResult::kIdFieldNumber, id);
    out.Message(v1::FunctionResult::kFailureFieldNumber, [&] { WriteFailure(out, failure); });
  };
  return Enclose(v1::FunctionResponses::kResultFieldNumber, write).value_or(std::vector<Rope>());
}

absl::StatusOr<Rope> EncodeList(std::span<const FunctionInfo> functions) {
  return Encode([&](Writer& out) { WriteList(out, functions); });
}

absl::StatusOr<Rope> EncodeWholeResult(uint64_t id, const Value* result) {
  return Encode([&](Writer& out) { WriteResult(out, id, result); });
}

}  // namespace muster::serving::internal
