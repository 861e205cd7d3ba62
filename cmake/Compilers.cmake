# C++17, because dmlc-core does not compile as C++20.
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_program(MXPOOL_CCACHE ccache)
if(MXPOOL_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${MXPOOL_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${MXPOOL_CCACHE})
endif()

# A multiply and an add are never fused unasked, so that every device rounds alike.
add_library(mxpool_options INTERFACE)
target_compile_options(mxpool_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffp-contract=off;-fno-math-errno;-fno-trapping-math>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;-lineinfo;-Xptxas=--warn-on-spills,--warn-on-local-memory-usage>")
# The product keeps its tile in an array of vectors, which SVE does not allow. SSSE3 adds nothing.
set(skipped SSSE3 SVE SVE2 SVE_256 SVE2_128 ${MXPOOL_SKIP_VECTORS})
list(REMOVE_DUPLICATES skipped)
list(JOIN skipped "+HWY_" skipped)
target_compile_definitions(mxpool_options INTERFACE "HWY_DISABLED_TARGETS=(HWY_${skipped})")
if(MXPOOL_WERROR)
  target_compile_options(mxpool_options INTERFACE
    $<$<COMPILE_LANGUAGE:CXX>:-Werror> $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
endif()
if(MXPOOL_SANITIZE)
  target_compile_options(mxpool_options INTERFACE
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${MXPOOL_SANITIZE};-fno-sanitize-recover=all>")
  target_link_options(mxpool_options INTERFACE -fsanitize=${MXPOOL_SANITIZE})
endif()

# Compiles each folder's sources as one, since reading their headers is most of the work. So a name
# that is private to a file must be unique in its folder. Highway's sources include themselves.
function(mxpool_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${MXPOOL_UNITY} UNITY_BUILD_MODE GROUP)
  # GCC takes a source that is included for a header, whose types must not be private.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources EXCLUDE REGEX "_cpu\\.cc$")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source OUTPUT_VARIABLE folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    # The families' functions are short and share their headers, so they make one unit.
    string(REGEX REPLACE "^ops/families/.*/(functions|gradients)\\.cc$" "\\1/" folder ${folder})
    cmake_path(GET folder PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

set(MXPOOL_HAS_CUDA OFF)
if(MXPOOL_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDACXX PATHS /usr/local/cuda/bin)
  set(nvcc_release 0)
  if(CMAKE_CUDA_COMPILER)
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_version)
    string(REGEX MATCH "release ([0-9]+)" nvcc_version "${nvcc_version}")
    set(nvcc_release ${CMAKE_MATCH_1})
  endif()
  if(nvcc_release GREATER_EQUAL 12)
    set(MXPOOL_HAS_CUDA ON)
  elseif(NOT MXPOOL_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "MXPOOL_CUDA needs nvcc from the CUDA Toolkit, version 12 or later")
  else()
    message(STATUS "No nvcc of version 12 or later: building for the CPU only")
  endif()
endif()

if(MXPOOL_HAS_CUDA)
  # Each architecture takes minutes, so build for this machine's GPUs if it has any. Otherwise each
  # generation gets machine code, and PTX serves those in between and those to come.
  if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-arch OUTPUT_VARIABLE known)
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                    OUTPUT_VARIABLE present ERROR_QUIET)
    string(REGEX MATCHALL "[0-9]+" known "${known}")
    string(REPLACE "." "" present "${present}")
    string(REGEX MATCHALL "[0-9]+" present "${present}")
    list(REMOVE_DUPLICATES present)
    set(unknown ${present})
    list(REMOVE_ITEM unknown ${known})
    if(present AND NOT unknown)
      set(CMAKE_CUDA_ARCHITECTURES ${present})
    else()
      list(FILTER known INCLUDE REGEX "^(75|80|90|100|120)$")
      list(TRANSFORM known APPEND "-real" REGEX "^(75|90|100)$")
      set(CMAKE_CUDA_ARCHITECTURES ${known})
    endif()
  endif()
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  message(STATUS "GPU architectures: ${CMAKE_CUDA_ARCHITECTURES}")
endif()
