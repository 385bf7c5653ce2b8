#include "muster/kernels/standard_ops.h"

#include "muster/kernels/internal/families.h"

namespace muster {

const std::shared_ptr<const OpTable>& StandardOps() {
  static const auto* const table = [] {
    auto ops = std::make_shared<OpTable>();
    for (const auto add : {internal::AddArrayOps, internal::AddControlOps, internal::AddDataOps,
                           internal::AddFileOps, internal::AddImageOps, internal::AddLinalgOps,
                           internal::AddMathOps, internal::AddMediaOps, internal::AddNnOps,
                           internal::AddProductOps, internal::AddRandomOps,
                           internal::AddReductionOps, internal::AddSparseOps, internal::AddStateOps,
                           internal::AddTextOps, internal::AddTorchOps, internal::AddVariantOps}) {
      add(*ops);
    }
    internal::AddFusionOps(*ops);  // Last: fused ops fall back on the kernels of the others.
    return new std::shared_ptr<const OpTable>(std::move(ops));
  }();
  return *table;
}

}  // namespace muster
