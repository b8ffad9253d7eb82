// The list of variants. A user's file is linked with a copy of its own.
#include "runtime.h"

static const Variant *variants;

void tacho_register(Variant *v) {
  v->next = variants;
  variants = v;
}

const Variant *tacho_variants(void) { return variants; }
