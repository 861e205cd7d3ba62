// Preloaded by test_whole_saves.py, to make one chosen system call of a save fail.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <sys/types.h>

// Calls that succeed before the one that fails. It is negative once that has failed.
long calls_until_failure = -1;

#define MAY_FAIL(type, name, parameters, ...)                          \
  type name parameters {                                               \
    if (calls_until_failure >= 0 && calls_until_failure-- == 0) {      \
      errno = ENOSPC;                                                  \
      return -1;                                                       \
    }                                                                  \
    return ((type(*) parameters)dlsym(RTLD_NEXT, #name))(__VA_ARGS__); \
  }

MAY_FAIL(ssize_t, write, (int file, const void* data, size_t size), file, data, size)
MAY_FAIL(int, fallocate, (int file, int mode, off_t start, off_t size), file, mode, start, size)
MAY_FAIL(int, fsync, (int file), file)
MAY_FAIL(int, link, (const char* from, const char* to), from, to)
MAY_FAIL(int, linkat, (int a, const char* from, int b, const char* to, int flags), a, from, b, to,
         flags)
MAY_FAIL(int, rename, (const char* from, const char* to), from, to)
