#pragma once

#include "ops/engine/expr/primitive.h"
#include "ops/families/reduce/softmax_kernel.h"
#include "ops/families/sweep/sweep.h"

namespace mxpool {

// Each row's ExpSum, typed as an int64 so that a read can keep it like any other value.
struct RowSumsOp : NoSettings {
  static const Kind kKind;
};

// The float32 softmax along the last axis. Its inputs are the scores and their RowSumsOp.
struct SoftmaxOp {
  static const Kind kKind;
  bool logarithm;

  template <typename Visit>
  void Fields(Visit& visit) {
    visit("logarithm", logarithm);
  }
};

// Single values of a softmax. Its inputs are float32 scores, and for each the sums of its row.
struct NormaliseOp {
  static const Kind kKind;
  bool logarithm;

  template <typename Visit>
  void Fields(Visit& visit) {
    visit("logarithm", logarithm);
  }
};

// `input` holds floats.
ExprPtr Softmax(const ExprPtr& input, int axis, bool logarithm);
// Along the last axis of float32 scores, given their SumsOfRows.
MXPOOL_API ExprPtr SoftmaxWith(const ExprPtr& scores, const ExprPtr& sums, bool logarithm);
// Each row's ExpSum. `scores` must be float32.
MXPOOL_API ExprPtr SumsOfRows(const ExprPtr& scores);
// `sums` has the shape of `scores` or, on a CPU, length 1 along one of its axes.
ExprPtr Normalised(const ExprPtr& scores, const ExprPtr& sums, bool logarithm);

// A sweep's sink, which writes each row's ExpSum after the last piece.
class RowSums {
 public:
  // For rows of `length`, in blocks of up to `columns`.
  static Scratch Needs(Context context, int64_t rows, int64_t length, int64_t columns);
  RowSums(int64_t rows, int64_t length, int64_t columns, ExpSum* out, Workspace& workspace,
          Temperature temperature = {});

  // For a fused piece, an earlier sink must already have written the partial sums.
  void operator()(const Piece& piece, Workspace workspace);
  // The task that writes a piece's partial sums, starting `offset` columns into the piece.
  ExpSumTask Task(const Piece& piece, int64_t offset = 0) const;

 private:
  Context context_;
  int64_t rows_;
  int64_t length_;
  RunningExpSum* totals_;
  ExpSum* partials_;
  ExpSum* out_;
  Temperature temperature_;
  int64_t folds_ = 0;
};

void Normalise(Stream& stream, const NormaliseTask& task);

}  // namespace mxpool
