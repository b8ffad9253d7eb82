// The activation functions, a vector at a time.
#pragma once

#include "vec.h"

INLINE vec sigmoid(vec x) {
  return 1 / (1 + exp2_of(choose(x < -87, splat(126), x * (float)-M_LOG2E), EXACT));
}

INLINE vec activate(int activation, vec x) {
  switch (activation) {
    case SILU:
      return x * sigmoid(x);
    case GELU_TANH:  // (1 + tanh u) / 2 is sigmoid(2u)
      return x * sigmoid(2 * sqrtf(2 / M_PI) * (x + 0.044715f * x * x * x));
    case GELU:
      for (int i = 0; i < LANES; i++) x[i] = x[i] / 2 * (1 + erff(x[i] * sqrtf(0.5f)));
      return x;
    case RELU:
      return choose(x < 0, splat(0), x);
    default:
      return x;
  }
}
