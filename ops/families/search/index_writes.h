// How an index goes from one version to the next. A write puts its rows in new segments, and marks
// the old ones as dropped from the next version on. So a search takes no lock, and sees each write
// whole or not at all. Call these only on the latest version, from one thread at a time. If one
// throws, nothing has changed.
#pragma once

#include "ops/families/search/table.h"

namespace mxpool {

// Rows are as in vectors.h, and a bias may be null. Unless it `copies`, rows that lie in lines are
// read where they are.
Table WithAdded(Table table, const ExprPtr& rows, const ExprPtr& bias, bool copies);
// Of a repeated id, the last counts. Without a bias the items keep theirs.
Table WithUpdated(Table table, const IndexList& ids, const ExprPtr& rows, const ExprPtr& bias);
Table WithRemoved(Table table, const IndexList& ids);

// One step of housekeeping, which changes no result: it merges the latest segments if they are
// small, or else rewrites a segment whose dropped rows waste memory. Returns nothing if all is
// well.
std::optional<Table> Tidied(Table table);

// A segment of its own for the live rows among `places` of a part.
ItemSegment Rewritten(const Table& table, const Table::Part& part, const Axis& places);
// Computes the screens of dense rows that lie in lines, if that pays.
void Round(ItemSegment& segment, Metric metric);
// About how much memory an item takes in a segment like this one, if that has a copy of its own.
size_t BytesOfItem(const ItemSegment& segment);

}  // namespace mxpool
