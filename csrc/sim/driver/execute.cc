// Runs the work that streams have queued.
#include <algorithm>

#include "driver/context.h"
#include "heap.h"
#include "settings.h"
#include "simt/grid.h"

namespace sim {
namespace {

// How many kernels may have started behind the one that is running.
constexpr size_t MAX_EARLY_KERNELS = 3;

bool matches(const std::string &name, const std::string &prefix) {
  return !prefix.empty() && name.compare(0, prefix.size(), prefix) == 0;
}

bool is_skipped(const std::string &name) { return matches(name, settings().skip_prefix); }

void inject_fault(const std::string &name) {
  static uint64_t launches = 0;
  if (matches(name, settings().fault_prefix) && ++launches == settings().fault_launch)
    throw Error{
        CUDA_ERROR_ILLEGAL_ADDRESS,
        format("kernel %s, block (0, 0, 0), thread (0, 0, 0): illegal address, as TACHO_SIM_FAULT asks",
               name.c_str())};
}

void retire(Stream &stream) {
  stream.queue.pop_front();
  stream.done++;
}

// The launch at a place in the queue, if it may start before the one ahead of it has run.
const Launch *dependent_launch(const Stream &stream, size_t place) {
  const Launch *launch = place < stream.queue.size() ? std::get_if<Launch>(&stream.queue[place]) : nullptr;
  return launch && launch->dependent && !is_skipped(launch->kernel->name) ? launch : nullptr;
}

// Runs the launch at the head of the queue and the dependent launches that follow it. Each of those
// starts before the one ahead has run; and sooner still, if that one releases it before its own wait.
void run_launches(Stream &stream) {
  std::deque<Grid> started;
  started.emplace_back(std::get<Launch>(stream.queue.front()));
  bool released = true;  // by the last of them
  for (; !started.empty(); started.pop_front(), retire(stream)) {
    while (started.size() == 1 || (released && started.size() <= MAX_EARLY_KERNELS)) {
      const Launch *next = dependent_launch(stream, started.size());
      if (!next) break;
      released = started.emplace_back(*next).start_early();
    }
    const char *name = std::get<Launch>(stream.queue.front()).kernel->name;
    inject_fault(name);
    if (!is_skipped(name)) started.front().run();
  }
}

// Returns false if it must wait for another device.
bool run_task(const Task &task) {
  for (uintptr_t address : task.addresses)
    REQUIRE(heap().find(address), ILLEGAL_ADDRESS, "queued work uses %#lx, which has been freed", address);
  bool skipped = is_skipped(task.name);
  if (!skipped && task.ready && !task.ready()) return false;
  inject_fault(task.name);
  if (!skipped) task.run();
  return true;
}

// Runs the work at the head of the queue, or some that it waits for. Returns whether anything could run.
bool run_next(Stream &stream) {
  stream.polled = false;
  const Work &work = stream.queue.front();
  if (std::holds_alternative<Launch>(work)) return run_launches(stream), true;
  if (auto *task = std::get_if<Task>(&work)) {
    if (!run_task(*task)) return false;
  } else if (auto *record = std::get_if<Record>(&work)) {
    record->event->time = std::chrono::steady_clock::now();
  } else if (const Mark &mark = std::get<Mark>(work); !reached(mark)) {
    return run_next(*mark.stream.lock());
  }
  retire(stream);
  return true;
}

bool run_next(const Context &context, Stream &stream) {
  try {
    return run_next(stream);
  } catch (const Error &fault) {
    record_fault(context, fault);
    return true;
  }
}

bool meets_other_devices(const Work &work) {
  auto *task = std::get_if<Task>(&work);
  return task && task->ready;
}

// Brings the process's other devices nearer to their collectives, for which no thread need be waiting.
bool run_other_devices(const Context &own) {
  for (Context *context : healthy_contexts())
    for (const auto &[handle, stream] : context->streams)
      if (context != &own && std::any_of(stream->queue.begin(), stream->queue.end(), meets_other_devices) &&
          run_next(*context, *stream))
        return true;
  return false;
}

}  // namespace

void advance(Context &context, const Mark &mark) {
  using namespace std::chrono_literals;
  std::shared_ptr<Stream> stream = mark.stream.lock();
  for (auto pause = 20us; !reached(mark); require_no_fault(context)) {
    if (run_next(context, *stream) || run_other_devices(context))
      pause = 20us;
    else
      let_others_call(pause = std::min(2 * pause, 1000us));
  }
}

// The newest stream goes first, as the likeliest to need what an older one makes.
void advance_all(Context &context) {
  std::vector<Mark> ends{context.default_stream->end()};
  for (const auto &[handle, stream] : context.streams) ends.push_back(stream->end());
  for (; !ends.empty(); ends.pop_back()) advance(context, ends.back());
}

}  // namespace sim
