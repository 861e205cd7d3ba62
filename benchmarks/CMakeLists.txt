add_executable(mxpool_benchmarks allocators.cc kernels.cc main.cc)
target_link_libraries(mxpool_benchmarks PRIVATE ${MXPOOL_OBJECTS} benchmark::benchmark)
if(MXPOOL_HAS_CUDA)
  target_sources(mxpool_benchmarks PRIVATE gpu_allocators.cc)
endif()

add_library(mxpool_limits MODULE limits.cc)
target_link_libraries(mxpool_limits PRIVATE mxpool hwy::hwy)
add_dependencies(mxpool_benchmarks mxpool_limits)
