// Where the variants of compress find the tokens that they pool.
#pragma once

#include "state.h"

// The positions that a row pools. There are none unless it ends a group.
typedef struct {
  Segment segment;
  int64_t from, end;
} Pooling;

INLINE Pooling pooling_of(const CompressArgs *a, int64_t row) {
  const Segment s = SEGMENT_OF(a, sequence_of(&a->row_starts, row));
  const int64_t end = s.past + row - s.from + 1;
  return (Pooling){s, end % a->position_bias.shape[0] ? end : max(end - a->state.shape[1], 0), end};
}

// The offset of a position in its sequence's state.
INLINE int64_t kept_at(const CompressArgs *a, Segment s, int64_t position) {
  return s.state + position % a->state.shape[1] * a->state.stride[1];
}

// The offsets of a token's values and gates, in the state or in x, and of its position's bias.
typedef struct {
  const Tensor *in;
  int64_t values, gates, bias;
} PooledToken;

INLINE PooledToken pooled_token(const CompressArgs *a, Pooling p, int64_t position) {
  const Segment s = p.segment;
  const int64_t every = a->position_bias.shape[0], width = a->position_bias.shape[1];
  const int64_t column = (position - (p.end - a->state.shape[1])) / every * a->y.shape[1];
  const bool kept = position < s.past;
  const int64_t at = column + (kept ? kept_at(a, s, position) : row_at(&a->x, s.from + position - s.past));
  return (PooledToken){kept ? &a->state : &a->x, at, at + width,
                       row_at(&a->position_bias, position % every) + column};
}
