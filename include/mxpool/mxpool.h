// All of mxpool's C++ interface. It is these headers alone: other symbols of the library may
// change.
#pragma once

#include "mxpool/context.h"
#include "mxpool/dtype.h"
#include "mxpool/error.h"
#include "mxpool/nd.h"
#include "mxpool/storage.h"
