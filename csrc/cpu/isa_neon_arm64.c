// The tuned variants for NEON.
#include <arm_neon.h>

#include "tensor.h"

#define ISA "neon"
#define TIER TIER_NEON
#define LANES 4
#define REGISTERS 32
#define NEON 1

#include "tuned.h"
