#pragma once

// libmxpool hides every symbol that is not marked with this.
#define MXPOOL_API __attribute__((visibility("default")))
