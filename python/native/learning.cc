// Models and trainers, for muster/_training.py.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <stdexcept>
#include <utility>

#include "errors.h"
#include "gil.h"
#include "learning_options.h"
#include "muster/learning/trainer.h"
#include "runtime.h"
#include "types.h"
#include "values.h"

namespace muster::python {
namespace {

using namespace nb::literals;

void MakeModel(Model* model, std::string name, const nb::dict& weights, const nb::dict& buffers,
               const nb::dict& frozen, nb::handle batch, Computation step,
               std::optional<Computation> evaluate, std::optional<Computation> to_state_dict,
               std::optional<Computation> from_state_dict) {
  // The caller goes on to overwrite its own weights and buffers with the trained ones.
  Model made{std::move(name),
             {Unwrap(ToValue(weights, {.name = "weights", .copy = true})),
              Unwrap(ToValue(buffers, {.name = "buffers", .copy = true})),
              Unwrap(ToValue(frozen, {.name = "frozen"}))},
             ToType(batch),
             std::move(step),
             std::move(evaluate),
             std::move(to_state_dict),
             std::move(from_state_dict)};
  Check(made.Check());
  new (model) Model(std::move(made));
}

nb::dict ToDict(const Figures& figures, nb::dict dict = {}) {
  for (const Figure& figure : figures) {
    dict[ToText(figure.name)] =
        std::visit([](auto number) { return nb::cast(number); }, figure.value);
  }
  return dict;
}

nb::dict ToDict(const RoundSummary& summary) {
  nb::dict dict;
  dict["round"] = summary.round;
  dict["seconds"] = summary.seconds;
  ToDict(summary.figures, dict);
  if (!summary.device.empty()) dict["device"] = ToText(summary.device);
  if (summary.weights_hash) dict["weights_hash"] = summary.weights_hash->ToString();
  if (!summary.sites.empty()) dict["sites"] = summary.sites;
  return dict;
}

void AddArrays(const Value& flat, nb::dict& arrays) {
  for (size_t i = 0; i < flat.elements().size(); ++i) {
    arrays[ToText(flat.names()[i])] = FromTensor(flat[i].tensor(), ArrayForm::kDLPack);
  }
}

// A Trainer is for one thread at a time, and its calls release the GIL. So each call here first
// makes sure that no other is under way.
class PythonTrainer {
 public:
  // `clients` is a list for ToClientData, or SiteClients.
  PythonTrainer(const Model& model, nb::handle clients, const nb::dict& options, nb::handle runtime)
      : runtime_(RuntimeOf(runtime)), context_(runtime_->factory()) {
    const SiteClients* const sites =
        nb::isinstance<SiteClients>(clients) ? nb::cast<const SiteClients*>(clients) : nullptr;
    std::vector<ClientData> data;
    if (sites == nullptr) data = ToClientData(clients, model.batch);
    TrainerOptions all = ToTrainerOptions(options, model);
    RunInterruptibly(
        [&](const CancelToken&) {
          absl::StatusOr<Trainer> made =
              sites != nullptr ? Trainer::Create(model, *sites, std::move(all))
                               : Trainer::Create(model, std::move(data), std::move(all), context_);
          if (!made.ok()) return made.status();
          round_ = made->round();
          trainer_ = DestroyedWithoutGil(std::make_shared<Trainer>(*std::move(made)));
          return absl::OkStatus();
        },
        runtime_->closed());
  }

  nb::dict Step(std::optional<std::vector<int64_t>> clients, std::vector<double> learning_rates,
                std::optional<bool> evaluate) {
    return ToDict(Call([&](const CancelToken& cancel) {
      return trainer_->Step({std::move(clients), std::move(learning_rates), evaluate, cancel});
    }));
  }

  void Run(int64_t rounds) {
    Call([&](const CancelToken& cancel) { return trainer_->Run(rounds, nullptr, cancel); });
  }

  nb::dict Evaluate(const nb::list& parts) {
    const std::vector<ClientData> data = ToClientData(parts, TestBatch(Idle().model()));
    return ToDict(
        Call([&](const CancelToken& cancel) { return trainer_->Evaluate(data, cancel); }));
  }

  nb::list EvaluateClients(const nb::list& clients) {
    const std::vector<ClientData> data = ToClientData(clients, TestBatch(Idle().model()));
    nb::list each;
    for (const Figures& figures :
         Call([&](const CancelToken& cancel) { return trainer_->EvaluateClients(data, cancel); })) {
      each.append(ToDict(figures));
    }
    return each;
  }

  nb::dict Tensors(std::optional<int64_t> client) {
    const ModelTensors tensors = TensorsOf(client);
    nb::dict arrays;
    AddArrays(tensors.weights, arrays);
    AddArrays(tensors.buffers, arrays);
    return arrays;
  }

  nb::dict StateDict(std::optional<int64_t> client) {
    const ModelTensors tensors = TensorsOf(client);
    nb::dict arrays;
    AddArrays(
        Call([&](const CancelToken&) { return ToStateDict(trainer_->model(), tensors, context_); }),
        arrays);
    return arrays;
  }

  nb::list History() {
    // A copy, since making Python's objects may run other Python code.
    const std::vector<RoundSummary> history = Idle().history();
    nb::list dicts;
    for (const RoundSummary& summary : history) dicts.append(ToDict(summary));
    return dicts;
  }

  // It may be read at any time, by a loader too.
  int64_t round() const { return round_; }
  bool busy() const { return busy_; }

  Trainer& Idle() {
    if (busy_) throw std::runtime_error("the trainer is in the middle of another call");
    return *trainer_;
  }

 private:
  class Busy {
   public:
    explicit Busy(PythonTrainer& owner) : owner_(owner) {
      owner.Idle();
      owner.busy_ = true;
    }
    Busy(const Busy&) = delete;
    Busy& operator=(const Busy&) = delete;
    ~Busy() {
      owner_.busy_ = false;
      owner_.round_ = owner_.trainer_->round();
    }

   private:
    PythonTrainer& owner_;
  };

  template <typename Work>
  auto Call(const Work& work) -> decltype(RunInterruptibly(work)) {
    runtime_->CheckUsable();
    const Busy busy(*this);
    return RunInterruptibly(work, runtime_->closed());
  }

  ModelTensors TensorsOf(std::optional<int64_t> client) {
    return client ? Unwrap(Idle().TensorsOf(*client)) : Idle().tensors();
  }

  std::shared_ptr<const Runtime> runtime_;
  Context context_;
  std::shared_ptr<Trainer> trainer_;
  int64_t round_ = 0;
  bool busy_ = false;
};

}  // namespace

void BindLearning(nb::module_& module) {
  nb::class_<Model>(module, "Model",
                    "A model for a trainer: arrays by name, and computations on them.\n\n"
                    "muster/learning/model.h describes the parts. Frozen arrays are borrowed, and "
                    "must not change while a trainer uses them.")
      .def("__init__", &MakeModel, "name"_a, "weights"_a, "buffers"_a, "frozen"_a, "batch"_a,
           "step"_a, "evaluate"_a = nb::none(), "to_state_dict"_a = nb::none(),
           "from_state_dict"_a = nb::none())
      .def_ro("name", &Model::name)
      .def_ro("batch", &Model::batch);

  nb::class_<PythonTrainer>(module, "Trainer", "What `muster._training.Trainer` wraps.")
      .def(nb::init<const Model&, nb::handle, const nb::dict&, nb::handle>(), "model"_a,
           "clients"_a, "options"_a, "runtime"_a.none())
      .def("step", &PythonTrainer::Step, "clients"_a.none(), "learning_rates"_a,
           "evaluate"_a.none())
      .def("run", &PythonTrainer::Run, "rounds"_a)
      .def("evaluate", &PythonTrainer::Evaluate, "parts"_a)
      .def("evaluate_clients", &PythonTrainer::EvaluateClients, "clients"_a)
      .def("tensors", &PythonTrainer::Tensors, "client"_a.none())
      .def("state_dict", &PythonTrainer::StateDict, "client"_a.none())
      .def("history", &PythonTrainer::History)
      .def("finished", [](PythonTrainer& self) { return self.Idle().finished(); })
      .def("close", [](PythonTrainer& self) { self.Idle().Close(); })
      .def(
          "set_evaluate",
          [](PythonTrainer& self, const Computation& evaluate) {
            Check(self.Idle().set_evaluate(evaluate));
          },
          "evaluate"_a)
      .def_prop_ro("round", &PythonTrainer::round)
      .def_prop_ro("busy", &PythonTrainer::busy);
}

}  // namespace muster::python
