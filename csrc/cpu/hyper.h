// What the variants of hyper_pre share.
#pragma once

#include "scalar.h"

// Divides each row or column of a matrix by its sum.
static void normalize(float *matrix, int n, int between, int within, float eps) {
  for (float *line = matrix; line < matrix + n * between; line += between) {
    float sum = eps;
    for (int j = 0; j < n; j++) sum += line[j * within];
    for (int j = 0; j < n; j++) line[j * within] /= sum;
  }
}

static void sinkhorn(float *matrix, int n, float eps, int64_t iterations) {
  for (float *row = matrix; row < matrix + n * n; row += n) {
    float top = -INFINITY, sum = 0;
    for (int j = 0; j < n; j++) top = fmaxf(top, row[j]);
    for (int j = 0; j < n; j++) sum += row[j] = expf(row[j] - top);
    for (int j = 0; j < n; j++) row[j] = row[j] / sum + eps;
  }
  normalize(matrix, n, 1, n, eps);
  for (int64_t i = 1; i < iterations; i++) normalize(matrix, n, n, 1, eps), normalize(matrix, n, 1, n, eps);
}

// Stores the weights of a row's hyper-connection, and returns them.
static const float *weigh_streams(const HyperPreArgs *a, int64_t row) {
  const int64_t streams = a->x.shape[1], mixes = a->mix.shape[1];
  float *weights = (float *)a->weights.data + row_at(&a->weights, row);
  for (int64_t i = 0; i < mixes; i++) {
    const int64_t part = min(i / streams, 2);
    const float mix = get(&a->mix, row_at(&a->mix, row) + i) * get(&a->scales, part) + get(&a->base, i);
    weights[i] = part == 0 ? logistic(mix) + a->eps : part == 1 ? 2 * logistic(mix) : mix;
  }
  if (mixes > streams) sinkhorn(weights + 2 * streams, streams, a->eps, a->iterations);
  return weights;
}
