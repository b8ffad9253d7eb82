// What Go calls, and what the pool's files share. Nothing here keeps a Go pointer, calls Go or exits.
#pragma once

#include "kernel.h"

// Every variant, as a list.
const Variant *tacho_variants(void);

// The variant's plan for an op, or why it has none on this processor.
Plan tacho_plan(const Variant *, const void *args, int threads);

// Runs a job, and returns the signal of its fault or zero.
int tacho_guarded(void (*run)(const Job *), const Job *);
enum { FAULT_SIGNALS = 6 };
extern const int tacho_fault_signals[FAULT_SIGNALS];

// Packs up to PANEL rows of k values into one panel of a weight, which must hold zeros.
void tacho_pack(void *panel, int64_t type, const float *values, int64_t rows, int64_t k);
// The same for a block-scaled type, from the first rows of a row-major matrix [PANEL, k] of that type.
void tacho_pack_scaled(void *panel, int64_t type, const void *matrix, int64_t rows, int64_t k);
int64_t tacho_panel_bytes(int64_t type, int64_t k);

typedef struct Pool Pool;
typedef struct Program Program;

// These return NULL or false, and set errno, when memory or threads run out.
Pool *tacho_pool_new(int threads);
Program *tacho_program_new(Pool *, int64_t ops, int threads, bool timed);
bool tacho_program_add(Program *, const Variant *, const void *args, int64_t args_size);

// Keeps the pool's threads on some cores, and the caller of wait while it works. Returns an errno, or zero.
int tacho_pool_pin(Pool *, const int *cores, int count);

// Fills all scratch memory with NaN.
void tacho_pool_poison(Pool *);

typedef struct {
  int signal;  // zero for none
  int64_t op;
} Fault;

// Start wakes the pool's threads for the ops from first to before end. In wait
// the caller works beside them until those are done, or a guarded one faults.
void tacho_program_start(Program *, int64_t first, int64_t end);
Fault tacho_program_wait(Program *);

// The nanoseconds from the start of a timed program's last step to the end of an op.
// Op -1 ends as the first begins.
int64_t tacho_program_op_end(const Program *, int64_t op);

int64_t tacho_program_op_phases(const Program *, int64_t op);

void tacho_program_free(Program *);
void tacho_pool_free(Pool *);

// Where the pools of several ranks meet. It is freed with free.
typedef struct Exchange Exchange;
typedef enum { EXCHANGE_OPEN, EXCHANGE_ABORTED, EXCHANGE_MISMATCHED } ExchangeState;

Exchange *tacho_exchange_new(int ranks);
void tacho_exchange_abort(Exchange *);
ExchangeState tacho_exchange_state(const Exchange *);

enum { LINE = 128 };  // keeps two counters out of one pair of cache lines

// What a thread does between the polls of a wait.
void tacho_relax(int64_t polls);
