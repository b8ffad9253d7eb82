// Work that only reads, and work that only multiplies, to measure what bounds
// all ops. They run as variants do, but are no op's.
#pragma once

#include "dot.h"

// Reads a job's block as several streams at once.
INLINE void read_streams(const Job *job, int streams, int ahead) {
  const int64_t part = CEILING_JOB_BYTES / streams;
  const char *data = ((const CeilingArgs *)job->args)->blocks[job->index];
  uvec any[8] = {0};
  for (int64_t at = 0; at < part; at += 64) {
    UNROLL for (int s = 0; s < streams; s++) {
      if (ahead) __builtin_prefetch(data + s * part + at + ahead, 0, 2);
      UNROLL for (int i = 0; i < 64; i += sizeof(vec)) any[s] |= (uvec)load(data + s * part + at + i);
    }
  }
  UNROLL for (int s = 0; s < streams; s++) store(job->local + s * LANES, (vec)any[s]);
}

// Processors differ in the way that suits them, so the ceiling is the best of these.
static void read_all(const Job *job) {
  int64_t way = ((const CeilingArgs *)job->args)->way;
  if (way == 0) read_streams(job, 2, 0);
  if (way == 1) read_streams(job, 4, 1024);
  if (way == 2) read_streams(job, 8, 1024);
}

INLINE void multiply_words(const Job *job, int type) {
  enum { CHAINS = REGISTERS * 3 / 4 };
  int64_t rounds =
      ((const CeilingArgs *)job->args)->amount / job->count / (2 * CHAINS * LANES * inputs_in_word(type));
  vec sum[CHAINS], x = splat(job->index + 1.1f), w = splat(0.7f);
  UNROLL for (int c = 0; c < CHAINS; c++) sum[c] = splat(c);
  for (int64_t i = 0; i <= rounds; i++) {
    UNROLL for (int c = 0; c < CHAINS; c++) {
      KEEP(w);  // or the product is taken once
      sum[c] = dot(type, sum[c], x, w);
    }
  }
}

static void multiply_all(const Job *job) {
  if (((const CeilingArgs *)job->args)->way == I8)
    multiply_words(job, I8);
  else
    multiply_words(job, input_type(BF16));
}

static Plan plan_read(const void *args, int threads) {
  int64_t jobs = ((const CeilingArgs *)args)->amount / CEILING_JOB_BYTES;
  return (Plan){.phases = {{read_all, jobs}}, .local_floats = 8 * LANES};
}

static Plan plan_multiply(const void *args, int threads) {
  const char *misfit = dot_misfit(((const CeilingArgs *)args)->way);
  if (misfit) return (Plan){.misfit = misfit};
  return (Plan){.phases = {{multiply_all, 64 * threads}}, .rounds = input_type(BF16) == BF16 ? BF16 : 0};
}

VARIANT(read_ceiling, ISA, TIER, plan_read)
VARIANT(multiply_ceiling, ISA, TIER, plan_multiply)
