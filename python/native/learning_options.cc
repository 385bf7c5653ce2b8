#include "learning_options.h"

#include <nanobind/stl/string.h>

#include <set>
#include <string>
#include <utility>

#include "errors.h"
#include "expressions.h"
#include "gil.h"
#include "muster/base/status.h"
#include "runtime.h"
#include "values.h"

namespace muster::python {
namespace {

[[noreturn]] void RaiseMisfit(std::string_view name, std::string_view wanted, nb::handle given) {
  PyErr_Clear();
  const std::string text = nb::cast<std::string>(nb::repr(given));
  throw nb::type_error(Concat(name, " must be ", wanted, ", not ", Quote(text)).c_str());
}

void Convert(std::string_view name, nb::handle given, double& out) {
  out = PyFloat_AsDouble(given.ptr());
  if (PyErr_Occurred() != nullptr) RaiseMisfit(name, "a number", given);
}

void Convert(std::string_view name, nb::handle given, bool& out) {
  double number = 0;
  Convert(name, given, number);
  out = number != 0;
}

void Convert(std::string_view name, nb::handle given, std::string& out) {
  if (!nb::try_cast(given, out)) RaiseMisfit(name, "a string", given);
}

template <std::integral T>
void Convert(std::string_view name, nb::handle given, T& out) {
  const nb::object whole = nb::steal(PyNumber_Index(given.ptr()));
  if (!whole.is_valid() || PyBool_Check(given.ptr())) RaiseMisfit(name, "a whole number", given);
  if (!nb::try_cast(whole, out)) RaiseMisfit(name, "a whole number in range", given);
}

template <typename T>
void Convert(std::string_view name, nb::handle given, std::vector<T>& out) {
  for (const nb::handle item : given) Convert(Concat("each of ", name), item, out.emplace_back());
}

template <typename T>
void Convert(std::string_view name, nb::handle given, std::optional<T>& out) {
  Convert(name, given, out.emplace());
}

// Reads a dict, and remembers which keys it was asked for.
class Entries {
 public:
  explicit Entries(nb::handle dict) : dict_(nb::borrow<nb::dict>(dict)) {}

  // None if it is absent.
  nb::object Get(const char* name) {
    asked_.insert(name);
    return dict_.attr("get")(name);
  }

  template <typename T>
  void Read(const char* name, T& out) {
    if (const nb::object given = Get(name); !given.is_none()) Convert(name, given, out);
  }

  // A setting that was ignored would silently train something else.
  void RefuseOthers(std::string_view owner) const {
    for (const nb::handle key : dict_.keys()) {
      const std::string name = nb::cast<std::string>(nb::str(key));
      if (!asked_.contains(name)) Raise(InvalidArgument(owner, " has no setting ", Quote(name)));
    }
  }

 private:
  nb::dict dict_;
  std::set<std::string> asked_;
};

absl::StatusOr<Value> ToColumns(nb::handle columns, const Type& batch) {
  const std::vector<Type> types = batch.Leaves();
  if (nb::len(columns) != types.size()) {
    return InvalidArgument("the data has ", nb::len(columns), " columns, but the model takes ",
                           types.size());
  }
  size_t next = 0;
  const auto read = [&](const auto& self, const Type& type) -> absl::StatusOr<Value> {
    if (type.is_tensor()) {
      const std::string name = Concat("column ", next);
      return ToValue(columns[nb::int_(next++)], type, {.name = name});
    }
    std::vector<Value> elements;
    for (const Type& element : type.elements()) {
      MUSTER_ASSIGN_OR_RETURN(elements.emplace_back(), self(self, element));
    }
    return Value::Tuple(std::move(elements), type.names());
  };
  return read(read, batch);
}

std::function<absl::StatusOr<Value>()> ToLoader(nb::handle function, const Type& batch) {
  return [function = Share(function), batch]() -> absl::StatusOr<Value> {
    absl::StatusOr<Value> columns;
    MUSTER_RETURN_IF_ERROR(WithGil([&] {
      columns = ToColumns(CallPython(function.get(), nb::tuple()), batch);
      return absl::OkStatus();
    }));
    return columns;
  };
}

// With the names of torch.optim's param_groups.
Optimizer::Group ToGroup(nb::handle given) {
  Optimizer::Group group;
  Entries entries(given);
  entries.Read("params", group.weights);
  entries.Read("lr", group.learning_rate);
  entries.Read("weight_decay", group.weight_decay);
  entries.Read("maximize", group.maximize);
  entries.Read("momentum", group.momentum);
  entries.Read("dampening", group.dampening);
  entries.Read("nesterov", group.nesterov);
  entries.Read("amsgrad", group.amsgrad);
  entries.Read("decoupled_weight_decay", group.decoupled_weight_decay);
  entries.Read("eps", group.epsilon);
  entries.Read("alpha", group.alpha);
  entries.Read("centered", group.centered);
  entries.Read("lr_decay", group.learning_rate_decay);
  entries.Read("initial_accumulator_value", group.initial_accumulator_value);
  std::optional<std::vector<double>> betas;
  entries.Read("betas", betas);
  if (betas && betas->size() != 2) RaiseMisfit("betas", "two numbers", entries.Get("betas"));
  if (betas) std::tie(group.beta1, group.beta2) = std::pair((*betas)[0], (*betas)[1]);
  // These choose among PyTorch's implementations, or are its own notes.
  for (const char* name :
       {"foreach", "fused", "capturable", "differentiable", "initial_lr", "param_names"}) {
    entries.Get(name);
  }
  entries.RefuseOthers("the optimizer");
  return group;
}

Optimizer ToOptimizer(Entries& options) {
  Optimizer optimizer{.groups = {}};
  std::string kind;
  options.Read("optimizer", kind);
  optimizer.kind = Unwrap(Optimizer::ParseKind(kind));
  for (const nb::handle group : options.Get("groups")) optimizer.groups.push_back(ToGroup(group));
  options.Read("clip_grad_norm", optimizer.clip_norm);
  options.Read("clip_grad_value", optimizer.clip_value);
  return optimizer;
}

Algorithm ToBuiltInAlgorithm(Entries entries) {
  Algorithm algorithm;
  std::string kind;
  entries.Read("kind", kind);
  algorithm.kind = Unwrap(Algorithm::ParseKind(kind));
  entries.Read("server_lr", algorithm.server_learning_rate);
  entries.Read("mu", algorithm.proximal_strength);
  entries.Read("momentum", algorithm.server_momentum);
  entries.Read("beta2", algorithm.adam_beta2);
  entries.Read("eps", algorithm.adam_epsilon);
  entries.Read("bias_correction", algorithm.bias_correction);
  entries.Read("weighted", algorithm.weighted);
  entries.Read("buffer_size", algorithm.buffer_size);
  entries.Read("speeds", algorithm.speeds);
  return algorithm;
}

// Every hook in Python takes one expression, and gives one. Null for None.
std::function<Expr(const Expr&)> ToHook(nb::handle function) {
  if (function.is_none()) return nullptr;
  return [function = Share(function)](const Expr& argument) {
    Expr result = argument;
    const absl::Status status = !argument.ok() ? argument.status() : WithGil([&] {
      result = ToBody(function.get())({&argument, 1});
      return absl::OkStatus();
    });
    return status.ok() ? result : Expr(status);
  };
}

// In the order of the fields of muster.algorithms.Client and Server.
Expr AsTuple(const ClientView& client) {
  return Tuple({{"start", client.start},
                {"weights", client.weights},
                {"server", client.server},
                {"state", client.state},
                {"rate", client.rate},
                {"steps", client.steps},
                {"effective_steps", client.effective_steps},
                {"examples", client.examples},
                {"staleness", client.staleness}});
}

Expr AsTuple(const ServerView& server) {
  return Tuple({{"weights", server.weights},
                {"state", server.state},
                {"update", server.update},
                {"mean", server.mean},
                {"sum", server.sum},
                {"clients", server.clients}});
}

std::optional<Expr> Find(const Expr& tuple, std::string_view name) {
  if (tuple.ok() && !tuple.type().names().Find(name)) return std::nullopt;
  return tuple[name];
}

AlgorithmHooks ToHooks(Entries entries) {
  AlgorithmHooks hooks;
  entries.Read("name", hooks.name);
  hooks.server_state = ToHook(entries.Get("server_state"));
  hooks.client_state = ToHook(entries.Get("client_state"));
  hooks.broadcast = ToHook(entries.Get("broadcast"));
  if (const auto hook = ToHook(entries.Get("gradient"))) {
    hooks.gradient = [hook](const ClientView& client, const Expr& gradient) {
      return hook(Tuple({AsTuple(client), gradient}));
    };
  }
  if (const auto hook = ToHook(entries.Get("after_step"))) {
    hooks.after_step = [hook](const ClientView& client) { return hook(AsTuple(client)); };
  }
  if (const auto hook = ToHook(entries.Get("send"))) {
    hooks.send = [hook](const ClientView& client) -> ClientMessage {
      const Expr sent = hook(AsTuple(client));
      return {Find(sent, "update"), Find(sent, "weight"), Find(sent, "mean").value_or(Expr()),
              Find(sent, "sum").value_or(Expr()), Find(sent, "state")};
    };
  }
  if (const auto hook = ToHook(entries.Get("server_step"))) {
    hooks.server_step = [hook](const ServerView& server) -> ServerStep {
      const Expr next = hook(AsTuple(server));
      return {next["weights"], Find(next, "state")};
    };
  }
  if (Buffering buffering; !entries.Get("buffer_size").is_none()) {
    entries.Read("buffer_size", buffering.size);
    entries.Read("speeds", buffering.speeds);
    hooks.buffering = buffering;
  }
  return hooks;
}

Schedule ToSchedule(nb::handle given) {
  if (nb::isinstance<nb::str>(given)) return Unwrap(ParseSchedule(nb::cast<std::string>(given)));
  return [function = Share(given)](int64_t round) {
    double factor = 0;
    const absl::Status status = WithGil([&] {
      Convert("the schedule's factor", CallPython(function.get(), nb::make_tuple(round)), factor);
      return absl::OkStatus();
    });
    return status.ok() ? absl::StatusOr<double>(factor) : status;
  };
}

Attack ToAttack(Entries entries) {
  Attack attack;
  std::string kind;
  entries.Read("flip", kind);
  attack.kind = Unwrap(Attack::ParseKind(kind));
  entries.Read("clients", attack.clients);
  entries.Read("share", attack.share);
  entries.Read("scale", attack.scale);
  entries.Read("classes", attack.classes);
  entries.Read("label_column", attack.label_column);
  return attack;
}

void ReadMethod(Entries& given, TrainerOptions& options) {
  if (const nb::object built_in = given.Get("algorithm"); !built_in.is_none()) {
    options.algorithm = ToBuiltInAlgorithm(Entries(built_in));
  }
  if (const nb::object hooks = given.Get("hooks"); !hooks.is_none()) {
    options.algorithm = ToHooks(Entries(hooks));
  }
  given.Read("local", options.local);
  if (const nb::object aggregator = given.Get("aggregator"); !aggregator.is_none()) {
    options.aggregator = {nb::cast<const Aggregator*>(aggregator),
                          [kept = Share(aggregator)](auto*) {}};
  }
  if (const nb::object privacy = given.Get("privacy"); !privacy.is_none()) {
    options.privacy = {nb::cast<const PrivacyMechanism*>(privacy),
                       [kept = Share(privacy)](auto*) {}};
  }
  given.Read("planned_rounds", options.planned_rounds);
}

void ReadExperiment(Entries& given, TrainerOptions& options) {
  if (const nb::object schedule = given.Get("schedule"); !schedule.is_none()) {
    options.schedule = ToSchedule(schedule);
  }
  given.Read("dropout_rate", options.dropout_rate);
  if (const nb::object attack = given.Get("attack"); !attack.is_none()) {
    options.attack = ToAttack(Entries(attack));
  }
  std::optional<std::string> target;
  given.Read("target", target);
  if (target) options.target = Unwrap(Target::Parse(*target));
}

}  // namespace

std::vector<ClientData> ToClientData(nb::handle entries, const Type& batch) {
  std::vector<ClientData> all;
  for (const nb::handle entry : entries) {
    ClientData& data = all.emplace_back();
    Convert("a client's name", entry[0], data.name);
    const nb::object source = entry[2];
    if (PyCallable_Check(source.ptr()) != 0) {
      Convert("a loader's rows", entry[1], data.rows);
      data.load = ToLoader(source, batch);
      continue;
    }
    absl::StatusOr<Value> columns = ToColumns(source, batch);
    Check(Annotate(columns.status(), "the data of ",
                   data.name.empty() ? Concat("client ", all.size() - 1) : Quote(data.name)));
    data.columns = *std::move(columns);
  }
  return all;
}

const Type& TestBatch(const Model& model) {
  return model.evaluate ? model.evaluate->type()->parameter()->elements()[3] : model.batch;
}

TrainerOptions ToTrainerOptions(const nb::dict& dict, const Model& model) {
  Entries given(dict);
  TrainerOptions options{.optimizer = ToOptimizer(given)};
  given.Read("batch_size", options.batch_size);
  given.Read("epochs", options.epochs);
  given.Read("shuffle", options.shuffle);
  if (const nb::object cohort = given.Get("cohort"); PyIndex_Check(cohort.ptr()) != 0) {
    Convert("cohort", cohort, options.cohort.emplace<int64_t>());
  } else if (!cohort.is_none()) {
    Convert("cohort", cohort, options.cohort.emplace<double>());
  }
  ReadMethod(given, options);
  ReadExperiment(given, options);
  options.test = ToClientData(given.Get("test"), TestBatch(model));
  options.client_tests = ToClientData(given.Get("client_tests"), TestBatch(model));
  given.Read("eval_every", options.eval_every);
  given.Read("eval_batch_size", options.eval_batch_size);
  given.Read("seed", options.seed);
  options.checkpoint = ToPath(given.Get("checkpoint"));
  given.Read("state_memory", options.state_memory);
  given.Read("cohort_memory", options.cohort_memory);
  given.RefuseOthers("a trainer");
  return options;
}

}  // namespace muster::python
