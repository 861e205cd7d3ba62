// MXNet's .params container: a list of array records, and perhaps their names.
#pragma once

#include <string>
#include <vector>

#include "storage/array/sparse_arrays.h"

namespace mxpool {

// Values as a file holds them. The code is a DType's number, or one of MXNet's four others.
struct RawArray {
  enum Code { kInt16 = 8, kUint16, kUint32, kUint64 };

  int code;
  DenseArray bits;  // in the file's own memory; for those four, in a dtype of the same size
};

// Throws unless the code is known and the values lie within the file.
MXPOOL_API RawArray MapRawArray(const std::shared_ptr<const MappedFile>& file, size_t offset,
                                const Shape& shape, int code);

// One array of a file. The shapes of its parts agree with `shape`, but the values of its indices
// have not been checked.
struct ParamsRecord {
  StorageType stype;
  Shape shape;
  RawArray values;
  std::vector<RawArray> indices;  // row numbers; or indptr and columns
};

struct ParamsFile {
  std::vector<ParamsRecord> records;
  std::vector<std::string> names;  // none, or one for each record
};

// Reads only the headers. Errors give the cause, and leave naming the file to the caller.
ParamsFile ParseParams(const std::shared_ptr<const MappedFile>& file);

// A file consists of ParamsStart, each record's header followed by its values and indices, and then
// ParamsEnd.
std::string ParamsStart(size_t count);
// `stored` has the shapes of a sparse array's values and int64 indices, and nothing if it is dense.
std::string ParamsRecordHeader(StorageType stype, const Shape& shape, DType dtype,
                               const std::vector<Shape>& stored);
std::string ParamsEnd(const std::vector<std::string>& names, const std::vector<Shape>& shapes);

}  // namespace mxpool
