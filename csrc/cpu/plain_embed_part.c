// embed_part/plain: y[r] = table[tokens[r] - first], or zeros if the table lacks that row.
#include "tensor.h"

static void run(const Job *job) {
  const EmbedPartArgs *a = job->args;
  const int64_t to = row_at(&a->y, job->index), entry = get_int(&a->tokens, job->index) - (int64_t)a->first;
  const int held = entry >= 0 && entry < a->table.shape[0];
  for (int64_t i = 0; i < a->y.shape[1]; i++) put(&a->y, to + i, held ? weight_of(&a->table, entry, i) : 0);
}

PLAIN_BY_ROW(embed_part, EmbedPartArgs, y, run)
