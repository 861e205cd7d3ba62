// The choices that some functions take.
#pragma once

namespace mxpool {

// What becomes of an id outside its table.
enum class IdMode { kClip, kWrap, kRaise };

// Which of the scores that equal an item's count as ahead of it.
enum class Ties { kIndex, kOptimistic, kPessimistic };

// An optimiser's rule.
enum class Method {
  kSgd,
  kMomentum,
  kAdam,
  kAdaGrad,
  kFtrl,
  kGroupAdaGrad,
  kNesterov,
  kRmsProp,
  kCentredRmsProp,
  kAdaDelta,
};

}  // namespace mxpool
