// Which host blocks lie in memory and which in files, when there is a folder to spill to.
//
// Memory cannot be moved to a file under a running thread, so a block stays where it starts. Large
// blocks therefore take only part of the budget as memory. The rest holds whichever pages of the
// files are hot, and is room for what cannot be spilled.
#pragma once

#include <cstddef>

namespace mxpool {

bool BelongsInMemory(size_t bytes);

// Sizes that are mostly freed again are temporaries', which are hot and may take more.
void NoteBirth(size_t bytes);
void NoteDeath(size_t bytes);

}  // namespace mxpool
