// Includes mxpool's whole C++ interface. Only these headers are stable: the library's other symbols
// may change.
#pragma once

#include "mxpool/context.h"
#include "mxpool/dtype.h"
#include "mxpool/error.h"
#include "mxpool/nd.h"
#include "mxpool/search.h"
#include "mxpool/storage.h"
#include "mxpool/training.h"
