// plain: each row's best experts among those of its best groups, with a block for each row.
//
// The place of an expert, or of a group, is the number of better ones, which its thread counts.
//
//: name    plain
//: ops     route_grouped
//: launch  plain_route_grouped  grid(rows)  block(min(256, 32 * ceil(experts, 32)))  shared(4 * (3 * experts + top))
#include "routing.cuh"
#include "scalar.cuh"

// Marks with a NaN, which is never better, the experts outside the best groups.
DEVICE void close_groups(float *merits, float *sums, int experts, int groups, int top_groups) {
  const int size = experts / groups;
  for (int g = threadIdx.x; g < groups; g += blockDim.x) {
    float first = -INFINITY, second = -INFINITY;
    for (int e = g * size; e < (g + 1) * size; e++)
      second = fmaxf(second, fminf(first, merits[e])), first = fmaxf(first, merits[e]);
    sums[g] = or_infinite(first + second);
  }
  __syncthreads();
  for (int e = threadIdx.x; e < experts; e += blockDim.x)
    if (place_of(sums, groups, e / size) >= top_groups) merits[e] = NAN;
  __syncthreads();
}

KERNEL(plain_route_grouped, 256, Params<RouteGroupedArgs>) {
  const RouteGroupedArgs &a = p.args;
  const int row = blockIdx.x, experts = a.logits.shape[1], top = a.chosen.shape[1];
  float *scores = shared<float>(), *merits = scores + experts;
  int *chosen = shared<int>() + 3 * experts;
  await_inputs();
  for (int e = threadIdx.x; e < experts; e += blockDim.x) {
    const float logit = data<float>(a.logits)[row_at(a.logits, row) + e];
    scores[e] = a.softplus ? sqrtf(softplus(logit)) : logistic(logit);
    merits[e] = merit_of(a, row, e, scores[e] + get_or_zero(a.bias, e));
  }
  __syncthreads();
  if (a.table.data && !a.draws.data) {
    for (int i = threadIdx.x; i < top; i += blockDim.x)
      chosen[i] = get_int(a.table, row_at(a.table, get_int(a.tokens, row)) + i);
  } else {
    if (a.groups > 1 && !a.draws.data)
      close_groups(merits, merits + experts, experts, a.groups, max(int(a.top_groups), 1));
    for (int e = threadIdx.x; e < experts; e += blockDim.x)
      if (const int place = place_of(merits, experts, e); place < top && merits[e] == merits[e])
        chosen[place] = e;
  }
  __syncthreads();
  float sum = 1e-20f;
  for (int i = 0; i < top; i++) sum += scores[chosen[i]];
  for (int i = threadIdx.x; i < top; i += blockDim.x) {
    data<int>(a.chosen)[row_at(a.chosen, row) + i] = chosen[i];
    data<float>(a.shares)[row_at(a.shares, row) + i] =
        scores[chosen[i]] / (a.normalize ? sum : 1) * float(a.scale);
  }
}
