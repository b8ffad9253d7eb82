// causal_conv: the short convolution, with a channel in each lane.
//
// Mapping:   a job takes CONV_CHANNELS of every sequence. It lays their weights along
//            the lanes, and then each sequence's kept inputs, and walks its rows.
// Bound:     memory, and in decode the turning of the state.
// Numerics:  float32.
// Limits:    the channels are a whole number of vectors, without gaps.
// Reference: kernels/delta.go
#pragma once

#include "activation.h"
#include "state.h"
#include "vec.h"

enum { CONV_CHANNELS = 256 };

typedef float Channels[CONV_CHANNELS];

// Reads n channels of so many elements each, from an offset of a tensor.
INLINE void load_channels(Channels *to, const Tensor *t, int64_t at, int64_t n, int64_t each, float *spare) {
  unpack(spare, t, at, n * each);
  for (int64_t i = 0; i < each; i++)
    for (int64_t c = 0; c < n; c += LANES) {
      UNROLL for (int l = 0; l < LANES; l++) to[i][c + l] = spare[(c + l) * each + i];
    }
}

INLINE void store_channels(const Tensor *t, int64_t at, int64_t n, int64_t each, Channels *from,
                           float *spare) {
  for (int64_t i = 0; i < each; i++)
    for (int64_t c = 0; c < n; c += LANES) {
      UNROLL for (int l = 0; l < LANES; l++) spare[(c + l) * each + i] = from[i][c + l];
    }
  for (int64_t i = 0; i < n * each; i += LANES) store_as(t->type, t->data, at + i, load(spare + i));
}

static void convolve(const Job *job) {
  const CausalConvArgs *a = job->args;
  const int64_t width = a->weight.shape[1], kept = width - 1;
  const int64_t first = job->index * CONV_CHANNELS, n = min(CONV_CHANNELS, a->y.shape[1] - first);
  Channels *taps = (Channels *)job->local, *inputs = taps + width;
  float *spare = inputs[width];
  load_channels(taps, &a->weight, first * width, n, width, spare);
  for (int64_t seq = 0; seq < a->state_slots.shape[0]; seq++) {
    const Segment s = SEGMENT_OF(a, seq);
    if (s.past)
      load_channels(inputs, &a->state, s.state + first * kept, n, kept, spare);
    else
      memset(inputs, 0, kept * sizeof *inputs);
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
    store_channels(&a->state, s.state + first * kept, n, kept, inputs, spare);
  }
}

static Plan plan_causal_conv(const void *args, int threads) {
  const CausalConvArgs *a = args;
  const int64_t width = a->weight.shape[1];
  if (a->y.shape[1] % LANES || a->weight.stride[0] != width || a->state.stride[1] != width - 1)
    return (Plan){.misfit = "needs channels that are whole vectors, without gaps"};
  return (Plan){.phases = {{convolve, ceil_div(a->y.shape[1], CONV_CHANNELS)}},
                .local_floats = 3 * width * CONV_CHANNELS};
}

VARIANT(causal_conv, ISA, TIER, plan_causal_conv)
