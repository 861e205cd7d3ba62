add_subdirectory(cuda_emulator)

# One suite for every back end. MXPOOL_TEST_CONTEXT chooses cpu or gpu, and what it is linked with
# decides whether that GPU is real.
add_library(mxpool_suite OBJECT
  cpp_api_test.cc
  fuzz/parsers.cc
  fuzz/seeds_test.cc
  main.cc
  ops/copy_test.cc
  ops/expression_test.cc
  ops/search_test.cc
  ops/kernels_test.cc
  ops/loss_test.cc
  ops/primitive_test.cc
  ops/row_index_test.cc
  ops/scoring_test.cc
  storage/c_api_test.cc
  storage/concurrency_test.cc
  storage/host_test.cc
  storage/pool_test.cc
)
mxpool_compile_by_folder(mxpool_suite)
target_include_directories(mxpool_suite SYSTEM PUBLIC ${BOOST_TEST_INCLUDE_DIR})
target_link_libraries(mxpool_suite PUBLIC mxpool_headers PRIVATE hwy::hwy)
set_source_files_properties(fuzz/seeds_test.cc PROPERTIES
  COMPILE_DEFINITIONS MXPOOL_FUZZ_SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/fuzz/seeds")

# It holds all of Boost.Test, which is slow to optimise.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(mxpool_tests planted_overrun.cc)
target_link_libraries(mxpool_tests PRIVATE mxpool_suite ${MXPOOL_OBJECTS})
# gpu-kit carries it, with its libraries beside it.
set_target_properties(mxpool_tests PROPERTIES BUILD_RPATH $ORIGIN)
find_path(NVTX_INCLUDE_DIR nvtx3/nvToolsExtMem.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(MXPOOL_HAS_CUDA AND NVTX_INCLUDE_DIR)
  target_sources(mxpool_tests PRIVATE sanitizer_bounds.cc)
endif()

# Tests that need the emulator's controls.
cuda_emulator_add_kernels(mxpool_rule_tests cuda_emulator/kernel_rules_test.cu
                          cuda_emulator/rules_test.cu cuda_emulator/shadow_test.cu)
target_link_libraries(mxpool_rule_tests PRIVATE mxpool_suite)
add_executable(mxpool_emulated_tests ops/gpu_path_test.cc planted_overrun.cc
  storage/foreign_streams_test.cc storage/mxnet_gpu_test.cc ../storage/mxnet/plugin.cc)
target_link_libraries(mxpool_emulated_tests PRIVATE mxpool_suite mxpool_rule_tests
                                                    ${MXPOOL_EMULATED_OBJECTS})

# The label, which is the back end, selects: ctest -L emulator.
function(mxpool_add_test label name program suites)
  add_test(NAME ${label}.${name} COMMAND ${program} --run_test=${suites})
  set_tests_properties(${label}.${name} PROPERTIES
    LABELS ${label} ENVIRONMENT "${ARGN}" SKIP_REGULAR_EXPRESSION "no GPU to test" TIMEOUT 600)
endfunction()

# A sanitized build makes one program, which has both back ends.
set(cpu_program mxpool_tests)
if(MXPOOL_SANITIZE)
  set(cpu_program mxpool_emulated_tests)
endif()

set(gpu MXPOOL_TEST_CONTEXT=gpu)
mxpool_add_test(cpu host ${cpu_program} host)
mxpool_add_test(cpu host_clients ${cpu_program} host_clients)
mxpool_add_test(cpu fuzz ${cpu_program} fuzz)
# gpu-check reads this list.
file(STRINGS device_suites.txt device_suites)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS device_suites.txt)
foreach(suite IN LISTS device_suites)
  if(NOT suite STREQUAL kernels)
    mxpool_add_test(cpu ${suite} ${cpu_program} ${suite})
  endif()
  mxpool_add_test(emulator ${suite} mxpool_emulated_tests ${suite} ${gpu})
  if(MXPOOL_HAS_CUDA)
    mxpool_add_test(gpu ${suite} mxpool_tests ${suite} ${gpu})
  endif()
endforeach()
mxpool_add_test(emulator rules mxpool_emulated_tests *_rules ${gpu})
mxpool_add_test(emulator planted_overrun mxpool_emulated_tests planted_overrun ${gpu})
set_tests_properties(emulator.planted_overrun PROPERTIES
  PASS_REGULAR_EXPRESSION "wrote past the end of a block|use-after-poison")
mxpool_add_test(emulator gpu_path mxpool_emulated_tests gpu_path ${gpu})
mxpool_add_test(emulator foreign_streams mxpool_emulated_tests foreign_streams ${gpu})
mxpool_add_test(emulator mxnet_storage mxpool_emulated_tests mxnet_storage ${gpu})
foreach(suite gpu_path pool/any_*)
  string(REGEX REPLACE "/.*" "" name ${suite})
  mxpool_add_test(emulator ${name}_without_virtual_memory mxpool_emulated_tests ${suite}
                  ${gpu} CUDA_EMULATOR=virtual_memory=0,seed=2)
endforeach()
mxpool_add_test(emulator small_reservations mxpool_emulated_tests pool
                ${gpu} CUDA_EMULATOR=max_reservation=134217728,seed=3)
mxpool_add_test(emulator no_reservations mxpool_emulated_tests pool/any_*
                ${gpu} CUDA_EMULATOR=max_reservation=0,seed=4)

if(MXPOOL_SANITIZE MATCHES fuzzer-no-link)
  add_executable(mxpool_fuzzer fuzz/libfuzzer_main.cc fuzz/parsers.cc)
  target_link_libraries(mxpool_fuzzer PRIVATE ${MXPOOL_OBJECTS})
  target_link_options(mxpool_fuzzer PRIVATE -fsanitize=fuzzer)
elseif(NOT MXPOOL_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME install.cpp_example
           COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/check_install.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(install.cpp_example PROPERTIES LABELS install)
endif()
