// causal_conv: the short convolution, with a channel in each lane.
//
// Mapping:   a job takes CONV_CHANNELS of a sequence. It lays their weights and
//            kept inputs along the lanes, and then walks the rows.
// Bound:     memory.
// Numerics:  float32.
// Limits:    the channels are a whole number of vectors.
// Reference: kernels/delta.go
#pragma once

#include "activation.h"
#include "state.h"
#include "vec.h"

enum { CONV_CHANNELS = 512 };

static void convolve(const Job *job) {
  const CausalConvArgs *a = job->args;
  const int64_t kept = a->state.shape[2], parts = ceil_div(a->y.shape[1], CONV_CHANNELS);
  const int64_t first = job->index % parts * CONV_CHANNELS, n = min(CONV_CHANNELS, a->y.shape[1] - first);
  const Segment s = SEGMENT_OF(a, job->index / parts);
  const Tensor state = a->state, weight = a->weight;
  float (*taps)[CONV_CHANNELS] = (void *)job->local, (*inputs)[CONV_CHANNELS] = taps + kept + 1;
  for (int64_t i = 0; i <= kept; i++)
    for (int64_t c = 0; c < n; c++) {
      taps[i][c] = get(&weight, row_at(&weight, first + c) + i);
      inputs[i][c] = s.past && i < kept ? get(&state, s.state + (first + c) * state.stride[1] + i) : 0;
    }
  for (int64_t r = s.from; r < s.to; r++) {
    unpack(inputs[kept], &a->x, row_at(&a->x, r) + first, n);
    for (int64_t c = 0; c < n; c += LANES) {
      vec sum = load(taps[0] + c) * load(inputs[0] + c);
      for (int64_t i = 1; i <= kept; i++) {
        sum += load(taps[i] + c) * load(inputs[i] + c);
        store(inputs[i - 1] + c, load(inputs[i] + c));
      }
      store_as(a->y.type, a->y.data, row_at(&a->y, r) + first + c, activate(a->activation, sum));
    }
  }
  for (int64_t i = 0; i < kept; i++)
    for (int64_t c = 0; c < n; c++) put(&state, s.state + (first + c) * state.stride[1] + i, inputs[i][c]);
}

static Plan plan_causal_conv(const void *args, int threads) {
  const CausalConvArgs *a = args;
  if (a->y.shape[1] % LANES) return (Plan){.misfit = "needs channels that are whole vectors"};
  return (Plan){.phases = {{convolve, a->state_slots.shape[0] * ceil_div(a->y.shape[1], CONV_CHANNELS)}},
                .local_floats = 2 * a->weight.shape[1] * CONV_CHANNELS};
}

VARIANT(causal_conv, ISA, TIER, plan_causal_conv)
