#include "storage/io/foreign_files.h"

#include "storage/base/text.h"

namespace mxpool {

std::string DescribeForeignFile(std::string_view contents) {
  using namespace std::string_view_literals;
  struct Signature {
    size_t offset;
    std::string_view bytes;
    const char* description;
  };
  constexpr const char* kPickle =
      "it is a Python pickle, such as a PyTorch checkpoint or optimizer state";
  constexpr const char* kPage = "it is a web page or XML, so its download probably failed";
  constexpr Signature kSignatures[] = {
      {0, "version https://git-lfs",
       "it is a Git LFS pointer; run `git lfs pull` to get the file itself"},
      {0, "\x12\x01\0\0\0\0\0\0"sv, "it holds MXNet's arrays, as a .params file does"},
      {0, "\x1f\x8b", "it is a gzip archive; unpack it first"},
      {0, "BZh", "it is a bzip2 archive; unpack it first"},
      {0,
       "\xfd"
       "7zXZ",
       "it is an xz archive; unpack it first"},
      {0, "\x28\xb5\x2f\xfd", "it is a Zstandard archive; unpack it first"},
      {0, "7z\xbc\xaf", "it is a 7-Zip archive; unpack it first"},
      {257, "ustar", "it is a tar archive; unpack it first"},
      {0, "PK\x03\x04", "it is a zip archive, such as a spreadsheet or a PyTorch checkpoint"},
      {0, "\x93NUMPY", "it is a NumPy array"},
      {0, "\x89HDF", "it is an HDF5 file, as Keras writes"},
      {0, "PAR1", "it is a Parquet file"},
      {0, "\x80\x02", kPickle},
      {0, "\x80\x03", kPickle},
      {0, "\x80\x04", kPickle},
      {0, "\x80\x05", kPickle},
      {8, "{\"", "it is a safetensors file"},
      {0, "{", "it is JSON, as a graph is"},
      {0, "<", kPage},
  };
  if (contents.empty()) return "it is empty";
  for (const Signature& signature : kSignatures) {
    if (signature.offset < contents.size() &&
        StartsWith(contents.substr(signature.offset), signature.bytes)) {
      return signature.description;
    }
  }
  return contents.size() < 8 ? "it is truncated" : "its first bytes are of no known kind";
}

}  // namespace mxpool
