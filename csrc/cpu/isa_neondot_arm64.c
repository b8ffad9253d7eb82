// The tuned variants that use NEON's dot products of bytes.
#include <arm_neon.h>

#include "tensor.h"

#define ISA "neondot"
#define TIER TIER_NEON_DOT
#define LANES 4
#define REGISTERS 32
#define NEON 1
#define INT8_DOTS 1

#include "tuned.h"
