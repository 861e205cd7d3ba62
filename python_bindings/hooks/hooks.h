// The module `_hooks`: what the adapters need of the pools. Every Python of a job loads it as it
// starts, so it uses Python's own C interface and imports nothing.
#pragma once

#include <Python.h>

#include <string_view>

#include "storage/base/caller.h"

namespace mxpool::hooks {

// Where this thread's Python code is. It needs no GIL.
Caller FindPythonCaller();
// Whether the file is no part of the user's own program.
bool IsLibraryFile(PyObject* path);

// Call it only in a job.
void SpillArenas();

PyObject* AddLibraryFolder(PyObject* module, PyObject* folder);
PyObject* ServeNumpy(PyObject* module, PyObject* table);

PyObject* HookThatPushes(PyObject* module, PyObject* arguments);
PyObject* HookBeforeWrite(PyObject* module, PyObject* function);

}  // namespace mxpool::hooks
