// What the ops that keep a state for each sequence share.
#pragma once

#include "pages.cuh"
#include "scalar.cuh"

// The rows of a sequence, how many tokens it had before them, and the offset of its state.
struct Segment {
  int from, to, past;
  int64_t state;

  template <class Args>
  DEVICE Segment(const Args &a, int seq)
      : from(get_int(a.row_starts, seq)),
        to(get_int(a.row_starts, seq + 1)),
        past(get_int(a.positions, from)),
        state(row_at(a.state, get_int(a.state_slots, seq))) {}
};

// The logarithm of what a head of the delta rule keeps of its state for a row, and the share of the error
// that it writes.
DEVICE float delta_log_decay(const DeltaRuleArgs &a, int row, int head) {
  return -expf(get(a.a_log, head)) * softplus(get(a.a, row_at(a.a, row) + head) + get(a.dt_bias, head));
}
DEVICE float delta_rate(const DeltaRuleArgs &a, int row, int head) {
  return logistic(get(a.b, row_at(a.b, row) + head));
}
