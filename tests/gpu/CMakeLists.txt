set(kept_kernels ${CMAKE_CURRENT_BINARY_DIR}/kept_kernels)
add_test(NAME gpu_forget_kernels COMMAND ${CMAKE_COMMAND} -E rm -rf ${kept_kernels})
set_tests_properties(gpu_forget_kernels PROPERTIES FIXTURES_SETUP gpu_fresh_folder)

# Has the test leave the text of its kernels in a fresh folder, where gpu_nvrtc compiles them too.
function(muster_keep_kernels test)
  set_tests_properties(${test} PROPERTIES FIXTURES_REQUIRED gpu_fresh_folder
                       FIXTURES_SETUP gpu_kernels ENVIRONMENT MUSTER_KEEP_KERNELS=${kept_kernels})
endfunction()

muster_test(gpu muster::gpu muster::builder muster::kernels)
muster_keep_kernels(gpu)
add_subdirectory(cuda)
add_subdirectory(lowering)
add_subdirectory(offload)
