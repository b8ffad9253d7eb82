// plain: log-probabilities and the likeliest tokens, with a block for each row.
//
// Mapping:   each thread finds the best logit of its column, which is every 1,024th, and then sums
//            the column's exponentials. One warp takes the best of the columns' bests k times, and
//            each time searches only that column again.
// Bound:     latency; the row is read twice from the L2 cache.
// Reference: kernels/logits.go
//
//: name    plain
//: ops     score
//: launch  plain_score  grid(rows)  block(1024)  shared(8 * 1024 + 4 * 32)
#include "sampling.cuh"

constexpr int THREADS = 1024;

struct Room {
  Best of_column[THREADS];
  float of_warp[32];
};

// A whole warp calls this and the next.
DEVICE Best best_of_columns(const Room &room) {
  Best best = room.of_column[lane()];
  for (int i = lane() + 32; i < THREADS; i += 32) best = best.or_better(room.of_column[i]);
  return best.of_warp();
}

// The best of those in last's column that rank after it.
DEVICE Best next_in_column(const float *logits, int vocab, Best last) {
  Best best{-INFINITY, 0};
  for (int i = last.token % THREADS + lane() * THREADS; i < vocab; i += 32 * THREADS)
    if (logits[i] < last.logit || (logits[i] == last.logit && i > last.token))
      best = best.or_better({logits[i], i});
  return best.of_warp();
}

KERNEL(plain_score, THREADS, Params<ScoreArgs>) {
  const ScoreArgs &a = p.args;
  const int row = blockIdx.x, vocab = a.logits.shape[1], k = a.top_ids.shape[1];
  const float *logits = data<float>(a.logits) + row_at(a.logits, row);
  Room &room = *shared<Room>();
  await_inputs();

  room.of_column[threadIdx.x] = Best::among(logits, threadIdx.x, vocab, THREADS);
  __syncthreads();
  const Best top = best_of_columns(room);
  float sum = 0;
  for (int i = threadIdx.x; i < vocab; i += THREADS) sum += expf(logits[i] - top.logit);
  sum = block_sum(sum, room.of_warp);
  if (warp() > 0) return;

  const float log_sum = top.token == NO_TOKEN ? NAN : logf(sum);
  if (const int token = get_int(a.tokens, row); lane() == 0)
    put(a.log_probs, row, token == NO_TOKEN ? NAN : logits[token] - top.logit - log_sum);
  for (int place = 0; place < k; place++) {
    const Best best = best_of_columns(room);
    if (lane() == 0) {
      data<int>(a.top_ids)[row_at(a.top_ids, row) + place] = best.token;
      put(a.top_log_probs, row_at(a.top_log_probs, row) + place, best.logit - top.logit - log_sum);
    }
    if (best.token == NO_TOKEN) continue;
    const Best next = next_in_column(logits, vocab, best);
    __syncwarp();
    if (lane() == 0) room.of_column[best.token % THREADS] = next;
    __syncwarp();
  }
}
