// Errors that users can cause or meet. Each message names the cause.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>

#include "mxpool/export.h"

namespace mxpool {

class MXPOOL_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class MXPOOL_API InvalidArgument : public Error {
 public:
  using Error::Error;
};

class MXPOOL_API OutOfRange : public Error {
 public:
  using Error::Error;
};

class MXPOOL_API Unsupported : public Error {
 public:
  using Error::Error;
};

class MXPOOL_API FileError : public Error {
 public:
  FileError(const std::string& message, int error_number)
      : Error(message), error_number(error_number) {}

  int error_number;
};

class MXPOOL_API OutOfMemory : public Error {
 public:
  OutOfMemory(const std::string& message, size_t requested, size_t budget, size_t in_use)
      : Error(message), requested(requested), budget(budget), in_use(in_use) {}

  size_t requested;
  size_t budget;
  size_t in_use;
};

}  // namespace mxpool
