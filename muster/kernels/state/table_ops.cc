#include <memory>
#include <utility>

#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/state/dense_table.h"
#include "muster/kernels/state/state_ops.h"
#include "muster/kernels/state/table.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/handles.h"

namespace muster::internal {
namespace {

template <bool kMutable>
absl::StatusOr<TableType> ReadTableType(NodeInfo& node) {
  const auto key = node.Get<DType>("key_dtype");
  const auto value = node.Get<DType>("value_dtype");
  const auto shape = kMutable ? node.Get("value_shape", PartialShape()) : PartialShape();
  MUSTER_RETURN_IF_ERROR(node.status());
  if ((!IsInteger(key) && key != DType::kString) || (!IsPlain(value) && value != DType::kString)) {
    return InvalidArgument("a table from ", key, " to ", value, " is not supported");
  }
  if (!shape.has_rank() || !shape.sizes().ElementCount()) {
    return InvalidArgument("value_shape must be known, but is ", shape);
  }
  return TableType{key, value, shape.sizes(), kMutable};
}

template <bool kMutable>
absl::StatusOr<Kernel> MakeTable(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const TableType type, ReadTableType<kMutable>(node));
  return [type, name = ResourceName(node, "table")](KernelContext& context) {
    const auto make = [&] { return std::make_shared<Table>(type); };
    MUSTER_ASSIGN_OR_RETURN(auto table, name.FindOrCreate<Table>(RunOf(context), make));
    if (table->type() != type) {
      return InvalidArgument("the table ", Quote(name.label()), " exists with another type");
    }
    return SetResult(context, Tensor::Resource(std::move(table)));
  };
}

absl::StatusOr<Kernel> MakeDense(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const TableType type, ReadTableType<true>(node));
  return [type, name = ResourceName(node, "dense table"), load = node.Get("max_load_factor", 0.8F),
          buckets = node.Get<int64_t>("initial_num_buckets", 1 << 17)](KernelContext& context) {
    std::shared_ptr<LookupTable> table = name.Find<LookupTable>(RunOf(context));
    if (table == nullptr) {
      MUSTER_ASSIGN_OR_RETURN(
          table, MakeDenseTable(type, {context.input(0), context.input(1), buckets, load}));
      MUSTER_RETURN_IF_ERROR(
          name.FindOrCreate<LookupTable>(RunOf(context), [&] { return table; }).status());
    }
    if (table->type() != type)
      return InvalidArgument("the table ", Quote(name.label()), " exists with another type");
    return SetResult(context, Tensor::Resource(std::move(table)));
  };
}

absl::Status Find(LookupTable& table, KernelContext& context) {
  return SetResult(context, table.Find(context.input(1), context.input(2)));
}

absl::Status Insert(LookupTable& table, KernelContext& context) {
  return table.Insert(context.input(1), context.input(2));
}

absl::Status Remove(LookupTable& table, KernelContext& context) {
  return table.Remove(context.input(1));
}

absl::Status Import(LookupTable& table, KernelContext& context) {
  return table.Import(context.input(1), context.input(2));
}

absl::Status Export(LookupTable& table, KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(auto entries, table.Export());
  context.SetOutput(0, std::move(entries.first));
  context.SetOutput(1, std::move(entries.second));
  return absl::OkStatus();
}

absl::Status Size(LookupTable& table, KernelContext& context) {
  return SetResult(context, Tensor::Scalar(table.size()));
}

}  // namespace

void AddTableOps(OpTable& ops) {
  for (const char* const name : {"HashTableV2", "AnonymousHashTable"}) {
    ops.Add(name, "-> table_handle", MakeTable<false>,
            {.effect = OpEffect::kStateful, .output = ResourceOutput(name)});
  }
  for (const char* const name :
       {"MutableHashTableV2", "MutableHashTableOfTensorsV2", "AnonymousMutableHashTable",
        "AnonymousMutableHashTableOfTensors"}) {
    ops.Add(name, "-> table_handle", MakeTable<true>,
            {.effect = OpEffect::kStateful, .output = ResourceOutput(name)});
  }
  for (const char* const name : {"MutableDenseHashTableV2", "AnonymousMutableDenseHashTable"}) {
    ops.Add(name, "empty_key, deleted_key -> table_handle", MakeDense,
            {.effect = OpEffect::kStateful, .output = ResourceOutput(name)});
  }
  const auto add = [&](const char* name, std::string_view signature, decltype(&Find) method) {
    ops.Add(name, signature, MethodOf<LookupTable>("table", method),
            {.effect = OpEffect::kStateful, .initializes = method == Import});
  };
  add("LookupTableFindV2", "table_handle, keys, default_value -> values", Find);
  add("LookupTableInsertV2", "table_handle, keys, values ->", Insert);
  add("LookupTableRemoveV2", "table_handle, keys ->", Remove);
  add("LookupTableImportV2", "table_handle, keys, values ->", Import);
  add("InitializeTableV2", "table_handle, keys, values ->", Import);
  add("LookupTableExportV2", "table_handle -> keys, values", Export);
  add("LookupTableSizeV2", "table_handle -> size", Size);
}

}  // namespace muster::internal
