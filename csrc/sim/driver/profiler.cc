// Profiler control. The real driver forgives a start or a stop too many, and a stop with work under way.
#include <cudaProfiler.h>

#include "driver/context.h"
#include "log.h"

namespace sim {

void log_launch(const Context &context, const Stream &stream, const char *kernel) {
  if (context.profiling && !stream.capture) append_to_log(kernel ? std::string("launch ") + kernel : "graph");
}

static void set_profiling(Context &context, bool on) {
  forbid_captures(context);
  REQUIRE(context.profiling != on, ILLEGAL_STATE, "the profiler is already %s", on ? "on" : "off");
  bool idle = context.default_stream->queue.empty();
  for (const auto &[handle, stream] : context.streams) idle &= stream->queue.empty();
  REQUIRE(idle, ILLEGAL_STATE, "work is under way, which a profiler may or may not record");
  context.profiling = on;
  append_to_log(on ? "profiler start" : "profiler stop");
}

}  // namespace sim

using namespace sim;

CUresult cuProfilerStart() {
  return call_in_context(__func__, [](Context &context) { set_profiling(context, true); });
}

CUresult cuProfilerStop() {
  return call_in_context(__func__, [](Context &context) { set_profiling(context, false); });
}
