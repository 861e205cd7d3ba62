#pragma once

#include <memory>

#include "storage/device/device.h"

namespace mxpool {

std::unique_ptr<Device> StartHostDevice();

}  // namespace mxpool
