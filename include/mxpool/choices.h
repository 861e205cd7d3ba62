// The choices that some functions take.
#pragma once

namespace mxpool {

// What becomes of an id outside its table.
enum class IdMode { kClip, kWrap, kRaise };

// Which of the scores that equal an item's count as ahead of it.
enum class Ties { kIndex, kOptimistic, kPessimistic };

// How a search compares two vectors. kL2 is the squared distance, of which the lowest is best.
enum class Metric { kDot, kCosine, kL2 };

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
