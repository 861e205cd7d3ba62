#include "ops/engine/plan/cost.h"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>
#include <utility>

#include "ops/engine/plan/boxes.h"
#include "storage/pool/pool.h"

namespace mxpool {
namespace {

constexpr int64_t kUncut = INT64_MAX;
// Passes that are not planned yet are priced at small tiles, which repeat the most.
constexpr size_t kAssumedTileBytes = 256 * kKiB;
constexpr size_t kMostFlows = 16;
// A step may repeat this share of its own arithmetic, plus this share of the arithmetic of the
// steps above it.
constexpr double kTolerance = 1.0 / 32;
// Storing an element and reading it back costs about as much as this many operations.
constexpr double kStoreCost = 16;
// A step counts as wide if it is larger than both this and its largest stored input.
constexpr size_t kNarrowBytes = 16 * kMiB;
// Kept steps may take this many eighths of the pool's room. The rest is for scratch.
constexpr size_t kKeptEighthsOfRoom = 7;

// Requests of one size that follow each other.
struct Flow {
  double elements() const { return count * Volume(piece); }

  Region piece;
  Region next;  // the request after `piece`
  double count;
  int64_t block_multiplier;
  int loop;  // equal pieces in one loop come together, so the memo serves all but the first
  bool cuts_inputs = false;
};

struct Demand {
  ExprPtr expr;
  std::vector<Region> boxes;
  std::vector<Flow> flows;
  size_t last_pass = SIZE_MAX;
  int consumers = 0;
  bool may_repeat = false;
};

// A node or a consumer, as something that reads other nodes.
struct Reader {
  std::vector<TracedRead> Trace(const Region& region, int64_t block_multiplier) const {
    return Survey::Trace(block_multiplier, readers, [&](Survey& survey) { needs(region, survey); });
  }

  NeedsOfTile needs;
  const Readers* readers;
  size_t pass;
  double times;  // how often it is computed
  bool reads_many;
};

// The region of the request in `others` that corresponds to reads[number], or the region of
// reads[number] if there is none.
const Region& Counterpart(const std::vector<TracedRead>& reads, size_t number,
                          const std::vector<TracedRead>& others) {
  const bool is_there = number < others.size() && others[number].expr == reads[number].expr;
  return (is_there ? others : reads)[number].region;
}

// The block of `all` that follows its first.
Region SecondBlock(const Region& all, const Region& first) {
  for (int i = all.size() - 1; i >= 0; --i) {
    const int64_t rest = all[i].count - first[i].count;
    if (rest > 0)
      return With(first, i, all[i].Part(first[i].count, std::min(rest, first[i].count)));
  }
  return first;
}

class Pricer {
 public:
  Price Run(const Pass& pass) {
    readers_ = pass.readers;
    Flow tiles = FlowOver(pass.tiles, Volume(WholeRegion(pass.shape)), pass.block_multiplier);
    tiles.cuts_inputs = pass.cuts_inputs;
    if (pass.root != nullptr) {
      Descend({pass.root->shared_from_this(), {WholeRegion(pass.shape)}, {tiles}}, 0);
    } else {
      const Reader consumer{pass.needs, readers_, 0, 1, true};
      work_ =
          Volume(WholeRegion(pass.shape)) * AddBoxesOfCorners(consumer, WholeRegion(pass.shape));
      AddFlows(consumer, tiles);
    }
    while (!pending_.empty()) {
      Demand demand = std::move(pending_.extract(pending_.begin()).mapped());
      const size_t own_pass = Decide(demand);
      Descend(demand, own_pass > 0 ? own_pass : demand.last_pass);
    }
    std::reverse(price_.steps.begin(), price_.steps.end());
    return std::move(price_);
  }

 private:
  static double Computed(const Demand& demand) {
    double elements = 0;
    for (const Flow& flow : demand.flows) elements += flow.elements();
    return elements;
  }

  Flow FlowOver(const Tiling& tiles, double elements, int64_t block_multiplier) {
    const Region first = tiles[0].region;
    return {first, tiles.num_tiles() > 1 ? tiles[1].region : first, elements / Volume(first),
            block_multiplier, ++loops_};
  }

  Flow InSmallTiles(const Expr& expr, const Region& region, double elements) {
    const auto size = static_cast<int64_t>(kAssumedTileBytes / SizeOf(expr.dtype()));
    return FlowOver(Tiling(region, size), elements, 1);
  }

  // Decides whether to keep the step. Returns the pass that stores it, or 0.
  size_t Decide(Demand& demand) {
    const Bulk& bulk = demand.expr->bulk();
    const double needed = Volume(demand.boxes);
    Step step{demand.expr, demand.boxes, 0, 0, demand.last_pass};
    // Computing a cheap or a wide step twice is better than finding memory for it.
    const bool twice =
        bulk.arithmetic < kStoreCost || step.bytes() > std::max(bulk.largest_held, kNarrowBytes);
    step.allowance = needed * (twice ? 2 : 1) + kTolerance * (needed + work_ / bulk.arithmetic);
    if (Computed(demand) > step.allowance && needed > 0) {
      if (Reserve(step)) {
        demand.flows.clear();
        for (const Region& box : step.boxes)
          demand.flows.push_back(InSmallTiles(*step.expr, box, Volume(box)));
      } else {
        price_.must_repeat = true;
      }
    }
    const size_t pass = step.pass;
    if (needed > 0 && (pass > 0 || demand.may_repeat || demand.consumers > 1))
      price_.steps.push_back(std::move(step));
    return pass;
  }

  // Gives the step a pass, if it fits beside everything else that is kept between that pass and the
  // step's last reader.
  bool Reserve(Step& step) {
    const Context context = step.expr->context();
    std::vector<size_t>& kept = kept_bytes_[context.is_gpu() ? 1 : 0];
    kept.resize(passes_ + 1);
    const auto live = kept.begin() + static_cast<ptrdiff_t>(step.last_pass);
    if (SaturatingAdd(*std::max_element(live, kept.end()), step.bytes()) > RoomToKeep(context))
      return false;
    std::for_each(live, kept.end(), [&](size_t& bytes) { bytes += step.bytes(); });
    step.pass = passes_++;
    return true;
  }

  void Descend(const Demand& demand, size_t pass) {
    const Expr& expr = *demand.expr;
    if (demand.boxes.empty()) return;
    const double needed = Volume(demand.boxes);
    work_ += std::min(needed, Computed(demand)) * expr.bulk().own_arithmetic;
    const Reader reader{
        [&](const Region& region, Survey& survey) { return expr.Needs(region, survey); }, readers_,
        pass, std::max(Computed(demand) / needed, 1.0), expr.bulk().own_arithmetic > 1};
    if (!expr.inputs().empty() && expr.Footprint(0, demand.boxes[0]))
      return Rearrange(reader, demand);
    for (const Region& box : demand.boxes) {
      const std::vector<TracedRead> reads = reader.Trace(box, kUncut);
      for (const TracedRead& read : reads) AddBoxAround(reader, read);
      AddBoxesOfCorners(reader, box, reads);
    }
    for (const Flow& flow : demand.flows) AddFlows(reader, flow);
  }

  // For inputs that `known` lacks, finds boxes from what the box's first and last elements read.
  // This is needed because a softmax asks for its sums only when given part of a row. Returns how
  // many elements the first element reads.
  double AddBoxesOfCorners(const Reader& reader, const Region& box,
                           const std::vector<TracedRead>& known = {}) {
    const Tiling elements(box, 1);
    const std::vector<TracedRead> first = reader.Trace(elements[0].region, kUncut);
    const std::vector<TracedRead> last =
        reader.Trace(elements[elements.num_tiles() - 1].region, kUncut);
    double volume = 0;
    for (size_t i = 0; i < first.size(); ++i) {
      const ExprPtr& input = first[i].expr;
      const auto is_input = [&](const TracedRead& read) { return read.expr == input; };
      volume += Volume(first[i].region);
      if (std::any_of(known.begin(), known.end(), is_input)) continue;
      AddBoxAround(reader, {input, Hull(BoxAround(input->shape(), first[i].region),
                                        BoxAround(input->shape(), Counterpart(first, i, last)))});
    }
    return volume;
  }

  void AddBoxAround(const Reader& reader, const TracedRead& read) {
    Demand& demand = DemandOf(read.expr, reader);
    AddBox(demand.boxes, BoxAround(read.expr->shape(), read.region));
    ++demand.consumers;
  }

  void AddFlows(const Reader& reader, const Flow& flow) {
    const std::vector<TracedRead> reads = reader.Trace(flow.piece, flow.block_multiplier);
    if (reads.empty()) return;
    const std::vector<TracedRead> uncut = reader.Trace(flow.piece, kUncut);
    const std::vector<TracedRead> later = reader.Trace(flow.next, flow.block_multiplier);
    for (size_t i = 0; i < reads.size(); ++i) {
      const TracedRead& read = reads[i];
      Demand& demand = DemandOf(read.expr, reader);
      demand.may_repeat |= read.is_reread || reader.reads_many || HasList(read.region);
      Flow asked{read.region, Counterpart(reads, i, later), flow.count, flow.block_multiplier,
                 flow.loop};
      const Region& all = Counterpart(reads, i, uncut);
      if (const double blocks = Volume(all) / Volume(read.region); blocks > 1) {
        asked.next = SecondBlock(all, read.region);
        asked.count *= blocks;
        asked.loop = ++loops_;
      }
      if (read.is_reread && SameRegion(asked.piece, asked.next) && !HasList(asked.piece) &&
          !flow.cuts_inputs && Volume(asked.piece) < Volume(demand.boxes)) {
        // The memo serves each piece until the loop moves on to another.
        asked.count =
            std::min(asked.count, reader.times * Volume(demand.boxes) / Volume(asked.piece));
      }
      AddFlow(demand, asked, flow.cuts_inputs);
    }
  }

  // For a node that has a Footprint. Each output element is read once from one input, so the
  // elements are divided among the inputs.
  void Rearrange(const Reader& reader, const Demand& demand) {
    const Expr& expr = *demand.expr;
    std::vector<std::vector<Region>> boxes(expr.inputs().size());
    double total = 0;
    for (size_t i = 0; i < boxes.size(); ++i) {
      for (const Region& box : demand.boxes) {
        const Region footprint =
            expr.Footprint(i, box).value_or(WholeRegion(expr.input(i).shape()));
        if (Volume(footprint) > 0) boxes[i].push_back(footprint);
      }
      total += Volume(boxes[i]);
    }
    for (size_t i = 0; i < boxes.size(); ++i) {
      const ExprPtr& input = expr.inputs()[i];
      if (boxes[i].empty() || !Survey::IsCostly(*input)) continue;
      for (const Region& box : boxes[i]) AddBoxAround(reader, {input, box});
      for (const Flow& flow : demand.flows) {
        Flow asked = Rearranged(expr, i, flow, boxes[i][0]);
        asked.count = flow.elements() * Volume(boxes[i]) / total / Volume(asked.piece);
        AddFlow(DemandOf(input, reader), asked, flow.cuts_inputs);
      }
    }
  }

  // The pieces that an input is asked for. The caller sets their count.
  Flow Rearranged(const Expr& expr, size_t number, const Flow& flow, const Region& box) {
    const auto footprint = [&](const Region& piece) -> std::optional<Region> {
      const auto found = expr.Footprint(number, BoxAround(expr.shape(), piece));
      const bool is_close = found && Volume(*found) > 0 && Volume(*found) <= 2 * Volume(piece);
      return is_close ? found : std::nullopt;
    };
    if (const std::optional<Region> piece = footprint(flow.piece)) {
      return {*piece, footprint(flow.next).value_or(*piece), 0, flow.block_multiplier, flow.loop};
    }
    const auto size = static_cast<int64_t>(std::min(Volume(flow.piece), Volume(box)));
    return FlowOver(Tiling(box, size), 0, flow.block_multiplier);
  }

  void AddFlow(Demand& demand, Flow flow, bool is_cut) {
    if (is_cut && Volume(flow.piece) * SizeOf(demand.expr->dtype()) > kAssumedTileBytes)
      flow = InSmallTiles(*demand.expr, flow.piece, flow.elements());
    flow.cuts_inputs = is_cut;
    for (Flow& other : demand.flows) {
      if (other.loop != flow.loop || !SameRegion(other.piece, flow.piece)) continue;
      other.count = std::max(other.count, flow.count);
      return;
    }
    if (demand.flows.size() < kMostFlows) return demand.flows.push_back(flow);
    demand.flows.back().count += flow.elements() / Volume(demand.flows.back().piece);
  }

  Demand& DemandOf(const ExprPtr& expr, const Reader& reader) {
    const size_t number = numbers_.emplace(expr, numbers_.size()).first->second;
    Demand& demand = pending_[{-expr->bulk().depth, number}];
    demand.expr = expr;
    demand.last_pass = std::min(demand.last_pass, reader.pass);
    return demand;
  }

  const Readers* readers_ = nullptr;
  // The deepest first, so each step follows all of its consumers.
  std::map<std::pair<int, size_t>, Demand> pending_;
  std::unordered_map<ExprPtr, size_t> numbers_;
  std::array<std::vector<size_t>, 2> kept_bytes_;  // on the host and on the GPU, during each pass
  size_t passes_ = 1;
  int loops_ = 0;
  double work_ = 0;  // the arithmetic of the steps so far, if each is computed once
  Price price_;
};

}  // namespace

size_t Step::bytes() const {
  size_t total = 0;
  for (const Region& box : boxes) total = SaturatingAdd(total, expr->BytesOf(box));
  return total;
}

Price PriceOf(const Pass& pass) { return Pricer().Run(pass); }

size_t RoomToKeep(Context context) { return Pool::Get(context).room() / 8 * kKeptEighthsOfRoom; }

}  // namespace mxpool
