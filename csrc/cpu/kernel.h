// What a CPU variant is made of.
//
// A variant plans an op as one or two phases of independent jobs. Any thread
// may run any job, and a phase starts when all jobs before it are done. A
// variant registers itself with VARIANT, so adding one touches no other file.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "ops.h"

typedef struct {
  const void *args;  // the op's struct from ops.h
  int64_t index, count;
  int threads;
  float *shared;  // scratch that the op's jobs share, aligned to 64 bytes
  float *local;   // scratch of this thread, likewise
  bool first;     // of this thread's jobs in the phase; if not, local is as the last left it
} Job;

typedef struct {
  void (*run)(const Job *);
  int64_t jobs;
  // Optional. While a job waits for the earlier phases this is called with turns from 0, until it
  // returns false, to prefetch a little each time. It must read nothing that the step writes.
  bool (*warm)(const Job *, int64_t turn);
} Phase;

enum { MAX_PHASES = 2 };

typedef struct {
  const char *misfit;  // why the variant cannot run the op, such as "needs float32 rows"
  Phase phases[MAX_PHASES];
  int64_t shared_floats, local_floats;
  int64_t rounds;  // BF16 if it rounds activations to that before it multiplies them
  float saves;     // the share of the op's multiplications that it does without
  bool slow;       // it can run the op, but another variant should
} Plan;

// What a variant needs of the processor. Of those that fit and are not slow, the last is the default.
typedef enum {
  TIER_PLAIN,
  TIER_PORTABLE,
  TIER_AVX2,
  TIER_AVX2_INT16,
  TIER_AVX512,
  TIER_AVX512_VNNI,
  TIER_AVX512_BF16,
  TIER_NEON,
  TIER_NEON_DOT,
  TIER_AVX512_ADDERS,  // AVX-512 with adders beside the multipliers, as AMD's has
} Tier;

typedef struct Variant {
  const char *op, *name;
  Tier tier;
  Plan (*plan)(const void *args, int threads);  // may read shapes, never a tensor's data
  const char *file, *unit;                      // that defines it, and that was compiled for it
  bool guarded;                                 // a fault in it is caught
  const struct Variant *next;
} Variant;

void tacho_register(Variant *);

#define VARIANT(op, name, tier, plan)                                          \
  __attribute__((constructor)) static void register_##op(void) {               \
    static Variant variant = {#op, name, tier, plan, __FILE__, __BASE_FILE__}; \
    tacho_register(&variant);                                                  \
  }

// FUSION("add+norm", plan) registers a file's variant of a run of ops. Its arguments are a struct with a
// Tensor for each output, then for each input, then a double for each attribute, as `tacho op list add+norm`
// has them.
#define FUSION(ops, plan)                                                                \
  __attribute__((constructor)) static void register_##plan(void) {                       \
    static Variant variant = {ops, "fusion", TIER_PLAIN, plan, __FILE__, __BASE_FILE__}; \
    tacho_register(&variant);                                                            \
  }

// A plain variant that runs one job for each row of the tensor `rows` of its Args.
#define PLAIN_BY_ROW(op, Args, rows, run)                                  \
  static Plan plan(const void *args, int threads) {                        \
    return (Plan){.phases = {{run, ((const Args *)args)->rows.shape[0]}}}; \
  }                                                                        \
  VARIANT(op, "plain", TIER_PLAIN, plan)

// The functions between these two may use more instructions than every processor has.
#define PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define BEGIN_TARGET(features) \
  PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(features) PRAGMA(GCC target(features))
#define END_TARGET
#endif

// For tuned_ceilings.h. The amount is of bytes, a multiple of CEILING_JOB_BYTES, or of FLOPs.
typedef struct {
  const char *const *blocks;  // what each job reads
  int64_t amount, way;        // of reading, or the type that is multiplied
} CeilingArgs;
enum { CEILING_JOB_BYTES = 1 << 20, CEILING_READ_WAYS = 3 };

#define INLINE static inline __attribute__((always_inline))

// Whether code is wanted for weights and caches of a type. A file that is loaded beside a model is
// compiled for that model's types alone, which is quicker, and again for all if it meets another.
#ifndef TYPES
#define TYPES ~0
#endif
INLINE bool wanted(int type) { return type == F32 || TYPES >> type & 1; }

INLINE int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
INLINE int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
