// Files and their examples: reading data sets, dealing them out, and writing a model.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "errors.h"
#include "gil.h"
#include "muster/base/status.h"
#include "muster/learning/model_file.h"
#include "muster/learning/population.h"
#include "runtime.h"

namespace muster::python {
namespace {

using namespace nb::literals;

nb::list Deal(const Partition& partition, nb::handle labels, int64_t clients, uint64_t seed) {
  const std::vector<int32_t> classes = Unwrap(ClassesOfLabels(Unwrap(ToTensor(labels))));
  nb::list by_client;
  for (const std::vector<int64_t>& own : Unwrap(DealExamples(classes, clients, partition, seed))) {
    by_client.append(FromTensor(Tensor::Vector<int64_t>(own)));
  }
  return by_client;
}

nb::tuple FromExamples(Examples examples) {
  return nb::make_tuple(FromTensor(std::move(examples.inputs)),
                        FromTensor(std::move(examples.labels)));
}

nb::tuple Read(nb::handle path, const TableOptions& table,
               std::optional<std::pair<int64_t, int64_t>> size, std::optional<int64_t> channels,
               uint64_t seed) {
  Population population{.seed = seed, .table = table, .images = {.channels = channels}};
  if (!path.is_none()) population.data = ToPath(path);
  if (size) population.images.size = {size->first, size->second};
  PopulationData data = Unwrap([&] {
    const WithoutGil released;
    return ReadExamples(population);
  }());
  nb::dict encoding;
  for (size_t i = 0; i < data.encoding.elements().size(); ++i) {
    encoding[ToText(data.encoding.names()[i])] = FromTensor(data.encoding[i].tensor());
  }
  return nb::make_tuple(FromExamples(std::move(data.train.all)), data.train.starts,
                        FromExamples(std::move(data.test)), encoding);
}

void Save(const Model& model, nb::handle path) {
  const std::string file = ToPath(path);
  Check([&] {
    const WithoutGil released;
    return SaveModel(file, model);
  }());
}

void BindTableOptions(nb::module_& module) {
  using T = TableOptions;
  nb::class_<T>(module, "TableOptions")
      .def(nb::init<>())
      .def_rw("label_column", &T::label_column)
      .def_rw("client_column", &T::client_column)
      .def_rw("ignore_columns", &T::ignore_columns)
      .def_rw("category_columns", &T::category_columns)
      .def_rw("number_columns", &T::number_columns)
      .def_rw("not_missing", &T::not_missing)
      .def_rw("match_case", &T::match_case)
      .def_rw("merge_spellings", &T::merge_spellings)
      .def_rw("test_share", &T::test_share, nb::arg().none())
      .def_rw("encoding", &T::encoding, nb::arg().none())
      .def_rw("header_row", &T::header_row, nb::arg().none())
      .def_rw("standardize", &T::standardize, nb::arg().none())
      .def("set_regression", [](T& options) { options.labels = T::Labels::kNumbers; })
      .def(
          "set_missing", [](T& options, std::string_view word) { Check(options.SetMissing(word)); },
          "word"_a)
      .def(
          "set_last_row",
          [](T& options, std::string_view word) { Check(options.SetLastRow(word)); }, "word"_a)
      .def(
          "set_decimal_mark",
          [](T& options, std::string_view word) { Check(options.SetDecimalMark(word)); }, "word"_a);
}

}  // namespace

void BindData(nb::module_& module) {
  nb::class_<Partition>(module, "Partition")
      .def(
          "__init__",
          [](Partition* self, std::string_view text) {
            new (self) Partition(Unwrap(Partition::Parse(text)));
          },
          "text"_a)
      .def_ro("column", &Partition::column)
      .def_prop_ro("reads_labels", &Partition::reads_labels)
      .def("deal", &Deal, "labels"_a, "clients"_a, "seed"_a);
  BindTableOptions(module);
  module.def("save_model", &Save, "model"_a, "path"_a,
             "Writes the file that `muster train --model` and LoadModel read.");
  module.def("read_examples", &Read, "path"_a.none(), "table"_a, "size"_a.none(),
             "channels"_a.none(), "seed"_a);
}

}  // namespace muster::python
