#include "clusters/item_setup.h"

#include <algorithm>
#include <chrono>

#include "base/deadline.h"
#include "costs/cost_graph.h"

namespace grapnel {

bool ItemSetup::Update(const GrapplerItem& item) {
  const auto same_feed = [](const Feed& a, const Feed& b) {
    return a.name == b.name && a.value.IdenticalTo(b.value);
  };
  const auto same_init = [&](const InitStep& a, const InitStep& b) {
    return a.target == b.target && std::ranges::equal(a.feeds, b.feeds, same_feed);
  };
  const bool is_same = std::ranges::equal(init, item.init, same_init) &&
                       std::ranges::equal(queue_runners, item.queue_runners, {},
                                          &QueueRunner::enqueue_ops, &QueueRunner::enqueue_ops);
  *this = {item.init, item.queue_runners, item.expected_init_seconds};
  return !is_same;
}

Coordinator::Step SideWork::StepOf(SideOp op, bool traced) {
  const std::lock_guard lock(mutex_);
  awaited_ += traced;
  return [this, op = std::move(op),
          pending = std::make_shared<bool>(traced)](const Cancellation& cancellation) {
    if (!std::exchange(*pending, false)) return op(cancellation, nullptr);
    proto::CostGraphDef costs;
    Status status = op(cancellation, &costs);
    const std::lock_guard lock(mutex_);
    MergeCostGraph(costs, costs_);
    --awaited_;
    added_.notify_all();
    return status;
  };
}

Status SideWork::Start(const ItemSetup& setup, absl::FunctionRef<SideOp(const InitStep&)> make_op,
                       double timeout_seconds, bool traced) {
  const Deadline deadline(timeout_seconds > 0 ? timeout_seconds + setup.expected_init_seconds : 0);
  for (const InitStep& step : setup.init) {
    GN_RETURN_IF_ERROR(WithContext(StepOf(make_op(step), traced)(deadline.cancellation()),
                                   "init op '", step.target, "'"));
  }
  for (const QueueRunner& runner : setup.queue_runners) {
    Coordinator::QueueRunner threads;
    for (const std::string& op : runner.enqueue_ops)
      threads.enqueues.push_back(StepOf(make_op({op}), traced));
    if (!runner.close_op.empty()) threads.close = StepOf(make_op({runner.close_op}), false);
    GN_RETURN_IF_ERROR(coordinator_.Start(std::move(threads)));
  }
  return OkStatus();
}

void SideWork::MergeCostsInto(proto::CostGraphDef& graph) {
  // A dequeue can return a moment before the enqueue that served it. One that is blocked for good
  // is waited for only once.
  std::unique_lock lock(mutex_);
  if (!added_.wait_for(lock, std::chrono::seconds(1), [&] { return awaited_ <= 0; })) awaited_ = 0;
  MergeCostGraph(costs_, graph);
}

}  // namespace grapnel
