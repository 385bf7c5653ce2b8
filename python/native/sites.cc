// The coordinator of a federation, for muster/_sites.py.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "errors.h"
#include "gil.h"
#include "muster/sites/site_statistics.h"
#include "muster/sites/site_training.h"
#include "python_function.h"
#include "runtime.h"
#include "types.h"
#include "values.h"

namespace muster::python {
namespace {

using namespace nb::literals;

nb::dict ToDict(const ColumnSummary& column) {
  nb::dict dict;
  dict["count"] = column.count;
  if (column.is_text) {
    nb::dict categories;
    for (const auto& [name, count] : column.categories) categories[ToText(name)] = count;
    dict["categories"] = categories;
  } else {
    dict["mean"] = column.mean;
    dict["deviation"] = column.deviation;
    dict["in_mean"] = column.in_mean;
    nb::list histogram;
    for (const auto& [low, high, count] : column.histogram) {
      histogram.append(nb::make_tuple(low, high, count));
    }
    dict["histogram"] = histogram;
  }
  dict["withheld"] = column.withheld;
  return dict;
}

// Its methods need the GIL, and raise.
class Sites {
 public:
  Sites(std::string address, int count, std::vector<std::string> names, bool secure, nb::handle tls,
        std::optional<int> min_sites, std::optional<double> timeout, std::optional<double> patience,
        std::optional<double> approval_timeout) {
    CoordinatorOptions options{.address = std::move(address),
                               .tls = ToTlsOptions(tls),
                               .sites = count,
                               .names = std::move(names),
                               .min_sites = min_sites};
    options.secure = secure;
    options.local.engine.ops = OpsWithPython();
    if (timeout) options.timeout = absl::Seconds(*timeout);
    if (patience) options.patience = absl::Seconds(*patience);
    if (approval_timeout) options.approval_timeout = absl::Seconds(*approval_timeout);
    coordinator_ = DestroyedWithoutGil(std::shared_ptr<Coordinator>(Unwrap([&] {
      const WithoutGil unlocked;
      return Coordinator::Start(std::move(options));
    }())));
    runtime_ = nb::cast(Runtime({.factory = coordinator_->factory()}));
  }

  nb::object runtime() const { return runtime_; }
  std::string address() const { return Open()->address(); }

  nb::dict Wait() const {
    nb::dict rows;
    for (const SiteInfo& site : Call([](Coordinator& coordinator, const CancelToken& cancel) {
           return coordinator.WaitForSites(cancel);
         })) {
      if (site.data) rows[ToText(site.name)] = site.data->rows;
    }
    return rows;
  }

  ClientValue Data(nb::handle member, const std::vector<std::string>& columns,
                   bool drop_missing) const {
    const Type type = ToType(member);
    return {Call([&](Coordinator& coordinator, const CancelToken& cancel) {
      return ColumnsAtSites(coordinator, type, columns, drop_missing, cancel);
    })};
  }

  nb::dict Statistics(std::vector<std::string> columns, const TableOptions& table,
                      int64_t bins) const {
    const SiteStatistics statistics =
        Call([&](Coordinator& coordinator, const CancelToken& cancel) {
          return ComputeStatistics(coordinator, {std::move(columns), table.ignore_columns,
                                                 table.category_columns, bins, cancel});
        });
    nb::dict all;
    for (const ColumnSummary& column : statistics.columns)
      all[ToText(column.name)] = ToDict(column);
    return all;
  }

  SiteClients Agree(nb::handle batch, const TableOptions& table, std::vector<std::string> classes,
                    bool tests, nb::handle checkpoint) const {
    BatchOptions options{
        .form = batch.is_none() ? BatchOptions::Form::kAsStored : BatchOptions::Form::kOfModel,
        .batch = batch.is_none() ? Type() : ToType(batch),
        .table = table,
        .classes = std::move(classes),
        .tests = tests,
        .shuffled = false,
        .checkpoint = ToPath(checkpoint)};
    SiteClients clients = Call([&](Coordinator& coordinator, const CancelToken& cancel) {
      options.cancel = cancel;
      return AgreeOnBatches(coordinator, options);
    });
    // Another thread may close the coordinator in the middle of a round, which then fails.
    clients.count_passes = [count = clients.count_passes, sites = clients.sites.size(),
                            weak = std::weak_ptr(coordinator_)] {
      const std::shared_ptr<Coordinator> alive = weak.lock();
      return alive ? count() : std::vector<int64_t>(sites);
    };
    return clients;
  }

  void Close() {
    nb::cast<const Runtime&>(runtime_).Close();
    std::exchange(coordinator_, nullptr).reset();
  }

 private:
  std::shared_ptr<Coordinator> Open() const {
    nb::cast<const Runtime&>(runtime_).CheckUsable();
    return coordinator_;
  }

  template <typename Work>
  auto Call(const Work& work) const ->
      typename std::invoke_result_t<Work, Coordinator&, const CancelToken&>::value_type {
    const std::shared_ptr<Coordinator> coordinator = Open();
    return RunInterruptibly([&](const CancelToken& cancel) { return work(*coordinator, cancel); },
                            nb::cast<const Runtime&>(runtime_).closed());
  }

  std::shared_ptr<Coordinator> coordinator_;  // Null once the runtime is closed.
  nb::object runtime_;
};

}  // namespace

void BindSites(nb::module_& module) {
  const nb::class_<ClientValue> columns(module, "SiteColumns",
                                        "Stands for columns that stay at the sites.");

  nb::class_<SiteClients>(module, "SiteClients", "What the sites have agreed on, for a trainer.")
      .def_ro("batch", &SiteClients::batch)
      .def_prop_ro("names",
                   [](const SiteClients& self) {
                     std::vector<std::string> names;
                     for (const SiteClients::Site& site : self.sites) names.push_back(site.name);
                     return names;
                   })
      .def_prop_ro("encoding", [](const SiteClients& self) {
        nb::dict parts;
        for (size_t i = 0; i < self.encoding.elements().size(); ++i) {
          parts[ToText(self.encoding.names()[i])] = FromTensor(self.encoding[i].tensor());
        }
        return parts;
      });

  nb::class_<Sites>(module, "Sites", "What `muster.Sites` wraps.")
      .def(
          nb::init<std::string, int, std::vector<std::string>, bool, nb::handle, std::optional<int>,
                   std::optional<double>, std::optional<double>, std::optional<double>>(),
          "address"_a, "count"_a, "names"_a, "secure"_a, "tls"_a.none(), "min_sites"_a.none(),
          "timeout"_a.none(), "patience"_a.none(), "approval_timeout"_a.none())
      .def_prop_ro("runtime", &Sites::runtime)
      .def_prop_ro("address", &Sites::address)
      .def("wait", &Sites::Wait)
      .def("data", &Sites::Data, "member"_a, "columns"_a, "drop_missing"_a)
      .def("statistics", &Sites::Statistics, "columns"_a, "table"_a, "bins"_a)
      .def("agree", &Sites::Agree, "batch"_a.none(), "table"_a, "classes"_a, "tests"_a,
           "checkpoint"_a.none())
      .def("close", &Sites::Close);
}

}  // namespace muster::python
