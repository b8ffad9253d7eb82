// embed/plain: y[r] = table[index[r]]. The table is packed, so that a tied head can share it.
#include "tensor.h"

static void run(const Job *job) {
  const EmbedArgs *a = job->args;
  int64_t to = row_at(&a->y, job->index), entry = get_int(&a->index, job->index);
  for (int64_t i = 0; i < a->y.shape[1]; i++) put(&a->y, to + i, weight_of(&a->table, entry, i));
}

PLAIN_BY_ROW(embed, EmbedArgs, y, run)
