#pragma once

#include <nanobind/ndarray.h>

#include "mxpool/context.h"
#include "storage/array/dtype.h"

namespace mxpool::python {

inline nanobind::dlpack::dtype ToDlpack(DType dtype) {
  using Code = nanobind::dlpack::dtype_code;
  Code code = IsFloat(dtype) ? Code::Float : Code::Int;
  if (dtype == DType::kUint8) code = Code::UInt;
  if (dtype == DType::kBool) code = Code::Bool;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(SizeOf(dtype) * 8), 1};
}

inline nanobind::dlpack::device ToDlpack(Context context) {
  if (context.is_gpu()) return {nanobind::device::cuda::value, context.id};
  return {nanobind::device::cpu::value, 0};
}

}  // namespace mxpool::python
