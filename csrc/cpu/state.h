// What the ops that keep a state for each sequence share.
#pragma once

#include "scalar.h"

// The rows of a sequence, how many tokens it had before them, and the offset of its state.
typedef struct {
  int64_t from, to, past, state;
} Segment;

#define SEGMENT_OF(a, seq) segment_of(&(a)->state, &(a)->row_starts, &(a)->positions, &(a)->state_slots, seq)

INLINE Segment segment_of(const Tensor *state, const Tensor *row_starts, const Tensor *positions,
                          const Tensor *slots, int64_t seq) {
  const int64_t from = get_int(row_starts, seq);
  return (Segment){from, get_int(row_starts, seq + 1), get_int(positions, from),
                   row_at(state, get_int(slots, seq))};
}

// What a head of the delta rule keeps of its state for a row, and the share of the error that it writes.
INLINE float delta_decay(const DeltaRuleArgs *a, int64_t row, int64_t head) {
  const float step = get(&a->a, row_at(&a->a, row) + head) + get(&a->dt_bias, head);
  return expf(-expf(get(&a->a_log, head)) * softplus(step));
}
INLINE float delta_rate(const DeltaRuleArgs *a, int64_t row, int64_t head) {
  return logistic(get(&a->b, row_at(&a->b, row) + head));
}
