// plain: a block copies a stretch of a row of logits, then applies the row's entries that fall in it.
//
//: name    plain
//: ops     penalize
//: launch  plain_penalize  grid(rows, ceil(vocab, 4096))  block(256)
#include "kernel.cuh"

constexpr int THREADS = 256, STRETCH = 4096;
constexpr double LARGEST = 0x1.fffffep127;  // of float32

KERNEL(plain_penalize, THREADS, Params<PenalizeArgs>) {
  const PenalizeArgs &a = p.args;
  const int row = blockIdx.x, from = blockIdx.y * STRETCH, to = min(from + STRETCH, int(a.y.shape[1]));
  const float *logits = data<float>(a.logits) + row_at(a.logits, row);
  float *y = data<float>(a.y) + row_at(a.y, row);
  await_inputs();

  for (int i = from + threadIdx.x; i < to; i += THREADS) y[i] = logits[i];
  __syncthreads();
  const int end = get_int(a.starts, row + 1);
  for (int e = get_int(a.starts, row) + threadIdx.x; e < end; e += THREADS) {
    const int id = get_int(a.ids, e);
    if (id < from || id >= to || !isfinite(logits[id])) continue;
    const double logit = logits[id], factor = get(a.factor, e);  // so that only the result can overflow
    y[id] = fmin(fmax((logit > 0 ? logit / factor : logit * factor) + get(a.shift, e), -LARGEST), LARGEST);
  }
}
