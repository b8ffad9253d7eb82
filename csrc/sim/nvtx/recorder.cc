// Stands in for a profiler: NVTX loads it from NVTX_INJECTION64_PATH, and it logs the ranges.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include "log.h"

namespace {

thread_local int open_ranges;

int push(const char *name) {
  sim::append_to_log(std::string("push ") + name);
  return open_ranges++;
}

int pop() {
  if (open_ranges == 0) {
    fputs("nvtx recorder: a range is popped on a thread that did not push it\n", stderr);
    abort();
  }
  sim::append_to_log("pop");
  return --open_ranges;
}

}  // namespace

extern "C" __attribute__((visibility("default"))) int InitializeInjectionNvtx2(
    NvtxGetExportTableFunc_t export_table) {
  auto *callbacks = static_cast<const NvtxExportTableCallbacks *>(export_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table;
  unsigned size;
  if (!callbacks || !callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size)) return 0;
  *table[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(push);
  *table[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}
