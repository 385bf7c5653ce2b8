#include "muster/builder/builder.h"
#include "muster/executors/context.h"

int main() {
  const auto mean = muster::Build("{float32}@CLIENTS", muster::FederatedMean).value();
  const auto result = muster::Invoke(mean, muster::Value::AtClients({68.F, 70.F, 75.F})).value();
  std::puts(result.ToString().c_str());  // 71@SERVER
  return result == muster::Value::AtServer(71.F) ? 0 : 1;
}
