# The contract suite, which the tests of remote stacks run too.
file(GLOB contract_sources CONFIGURE_DEPENDS support/*.cc)
add_library(executor_contract STATIC ${contract_sources})
target_link_libraries(executor_contract PUBLIC muster_test_main muster::builder muster::executors)

muster_test(executors executor_contract muster::kernels)
