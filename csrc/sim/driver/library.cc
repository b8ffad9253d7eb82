#include "driver/library.h"

#include "driver/memory.h"

using namespace sim;

CUresult tachoSimLaunch(const LibraryKernel *kernel, CUstream stream) {
  return call_in_context(kernel->name, [&](Context &context) {
    std::vector<Range> ranges(kernel->ranges, kernel->ranges + kernel->range_count);
    for (Range range : ranges) require_device_range(context, range);
    const char *bytes = static_cast<const char *>(kernel->parameter);
    std::vector<char> parameter(bytes, bytes + kernel->parameter_bytes);
    submit_task(context, stream_of(context, stream), ranges,
                {[run = kernel->run, parameter] { run(parameter.data()); }, kernel->name});
    log_launch(context, stream_of(context, stream), kernel->name);
  });
}
