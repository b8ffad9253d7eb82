// Small functions of one element. Users' files include kernel.cuh, so a new name there could clash with
// theirs.
#pragma once

#include "kernel.cuh"

DEVICE float logistic(float x) { return 1 / (1 + expf(-x)); }
DEVICE float softplus(float x) { return (x < 0 ? 0 : x) + log1pf(expf(-fabsf(x))); }
DEVICE float or_infinite(float x) { return x != x ? INFINITY : x; }
