#pragma once

#include <vector>

#include "batch/codebook_tables.h"

namespace hexloom {

/// A type's entries, followed by their CodebookTables. Empty if they are not in an order that those
/// can hold.
std::vector<CodebookEntry> with_tables(Type type, std::vector<CodebookEntry> entries);

} // namespace hexloom
