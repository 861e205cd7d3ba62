#include "storage/io/npy.h"

#include "storage/base/arithmetic.h"
#include "storage/base/error.h"

namespace mxpool {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are written as memory holds them");

std::string NpyHeader(const Shape& shape, DType dtype) {
  if (*RowOf(dtype).npy == '\0')
    throw InvalidArgument(StrCat("a .npy file cannot hold ", dtype, "; use astype, or nd.save"));
  constexpr size_t kPreambleBytes = 10;
  std::string fields =
      StrCat("{'descr': '", RowOf(dtype).npy, "', 'fortran_order': False, 'shape': ", shape, ", }");
  const size_t length = RoundUp<size_t>(kPreambleBytes + fields.size() + 1, 64) - kPreambleBytes;
  fields.resize(length - 1, ' ');
  return StrCat("\x93NUMPY", '\1', '\0', static_cast<char>(length % 256),
                static_cast<char>(length / 256), fields, '\n');
}

}  // namespace mxpool
