// plain: own = routed - first for the experts that are held, else NO_EXPERT, with a thread for each.
//
//: name    plain
//: ops     own_experts
//: launch  plain_own_experts  grid(ceil(rows * top, 256))  block(256)
#include "kernel.cuh"

KERNEL(plain_own_experts, 256, Params<OwnExpertsArgs>) {
  const OwnExpertsArgs &a = p.args;
  await_inputs();
  const int64_t row = thread_in_grid() / a.own.shape[1], i = thread_in_grid() % a.own.shape[1];
  if (row >= a.own.shape[0]) return;
  const int64_t expert = get_int(a.routed, row_at(a.routed, row) + i) - int64_t(a.first);
  data<int>(a.own)[row_at(a.own, row) + i] =
      expert >= 0 && expert < int64_t(a.count) ? int(expert) : NO_EXPERT;
}
