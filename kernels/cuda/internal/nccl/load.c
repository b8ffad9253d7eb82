// go:build cuda

// Defines the functions of api.h as calls into the library. They are hidden, lest it call them itself.
#pragma GCC visibility push(hidden)
#include "api.h"
#pragma GCC visibility pop

#include <dlfcn.h>

// clang-format off
#define FUNCTIONS(F) \
  F(GetVersion) F(GetErrorString) F(GetLastError) F(GetUniqueId) F(CommInitRank) F(CommGetAsyncError) \
  F(CommDestroy) F(CommAbort) F(AllReduce) F(AllGather)
// clang-format on

#define DECLARE(name) static __typeof__(nccl##name) *name;
FUNCTIONS(DECLARE)

// Returns NULL, or why the library cannot be used.
const char *tacho_nccl_load(void) {
  void *library = dlopen("libnccl.so.2", RTLD_LAZY);
  if (!library) return dlerror();
#define FIND(name) \
  if (!(name = dlsym(library, "nccl" #name))) return dlerror();
  FUNCTIONS(FIND)
  return NULL;
}

ncclResult_t ncclGetVersion(int *version) { return GetVersion(version); }
const char *ncclGetErrorString(ncclResult_t result) { return GetErrorString(result); }
const char *ncclGetLastError(ncclComm_t comm) { return GetLastError(comm); }
ncclResult_t ncclGetUniqueId(ncclUniqueId *id) { return GetUniqueId(id); }
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *e) { return CommGetAsyncError(comm, e); }
ncclResult_t ncclCommDestroy(ncclComm_t comm) { return CommDestroy(comm); }
ncclResult_t ncclCommAbort(ncclComm_t comm) { return CommAbort(comm); }

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank) {
  return CommInitRank(comm, ranks, id, rank);
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, struct CUstream_st *stream) {
  return AllReduce(from, to, count, type, op, comm, stream);
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type, ncclComm_t comm,
                           struct CUstream_st *stream) {
  return AllGather(from, to, count, type, comm, stream);
}
