#include <cstdio>

#include "muster/base/status.h"
#include "muster/base/support/escape.h"
#include "muster/serving/client.h"
#include "muster/tools/commands/commands.h"
#include "muster/tools/flags/tls_flags.h"
#include "muster/tools/internal/json_value.h"

namespace muster::internal {
namespace {

Type WithAnyShapes(const Type& type) {
  if (type.is_tensor()) return Type::Tensor(type.dtype(), PartialShape::UnknownRank());
  if (!type.is_tuple()) return type;
  std::vector<Type> elements;
  for (const Type& element : type.elements()) elements.push_back(WithAnyShapes(element));
  return Type::Tuple(std::move(elements), type.names());
}

// The JSON is the one argument, or else a tuple of them all. If it fits no form of the signature,
// it is read with any shapes, so that the server can say which argument is wrong.
absl::StatusOr<std::vector<Value>> ReadArguments(const std::string& json,
                                                 const serving::FunctionInfo& function) {
  const Type row = function.RowSignature().parameters;
  const Type& whole = function.signature.parameters;
  const Type loose = WithAnyShapes(whole);
  const bool single = whole.elements().size() == 1;
  for (const Type& parameters : {row, whole}) {
    if (!single) break;
    const absl::StatusOr<Value> one = ValueFromJson(json, parameters.elements()[0]);
    if (one.ok()) return std::vector{*one};
  }
  for (const Type& parameters : {row, whole}) {
    // Without a name, an array around one argument could not be told from a wrong shape.
    if (single && !whole.names().any()) break;
    if (absl::StatusOr<Value> all = ValueFromJson(json, parameters); all.ok()) {
      return std::move(*all).TakeParts();
    }
  }
  MUSTER_ASSIGN_OR_RETURN(Value read, ValueFromJson(json, single ? loose.elements()[0] : loose));
  return single ? std::vector{std::move(read)} : std::move(read).TakeParts();
}

void PrintFunctions(const serving::Client& client) {
  for (const serving::FunctionInfo& function : client.functions()) {
    std::string line = Concat(function.name, function.signature);
    if (function.batch_size > 0) line += Concat(", in batches of ", function.batch_size);
    std::puts(EscapeForOneLine(line).c_str());
  }
}

class CallCommand final : public Command {
 public:
  std::vector<Flag> Flags() override {
    return tls_.After({
        {"ADDRESS", &address_, "A function server's HOST:PORT or unix:PATH"},
        {"NAME", &name_, "The function; without it, all are listed"},
        {"JSON", &arguments_, "Its argument, or an array or object of several; or @PATH of a file"},
        {"--timeout", &timeout_seconds_, "Give up after this many seconds", {{0, 1e9}}},
        {"--max-elements", &json_.max_elements, "The longest sequence to print", {{0, 1e9}}},
    });
  }

  absl::Status Run() override {
    MUSTER_ASSIGN_OR_RETURN(const auto client,
                            serving::Client::Connect(address_, {.tls = tls_.Get()}));
    if (!name_) {
      PrintFunctions(*client);
      return absl::OkStatus();
    }
    MUSTER_ASSIGN_OR_RETURN(const serving::FunctionInfo function, client->Find(*name_));
    std::vector<Value> arguments;
    if (arguments_) {
      MUSTER_ASSIGN_OR_RETURN(const std::string json, ExpandJsonArgument(*arguments_));
      MUSTER_ASSIGN_OR_RETURN(arguments, ReadArguments(json, function));
    }
    if (timeout_seconds_) json_.cancel = CancelToken::After(absl::Seconds(*timeout_seconds_));
    MUSTER_ASSIGN_OR_RETURN(const Value result,
                            client->Call(*name_, std::move(arguments), json_.cancel));
    MUSTER_ASSIGN_OR_RETURN(const std::string text, ValueToJson(result, json_));
    std::puts(function.signature.result ? text.c_str() : "null");
    return absl::OkStatus();
  }

 private:
  std::string address_;
  std::optional<std::string> name_;
  std::optional<std::string> arguments_;
  std::optional<double> timeout_seconds_;
  JsonOptions json_;
  TlsFlags tls_;
};

}  // namespace

std::unique_ptr<Command> MakeCallCommand() { return std::make_unique<CallCommand>(); }

}  // namespace muster::internal
