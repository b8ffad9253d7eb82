// The threads that run a program.
//
// A step's jobs are numbered from the first op to the last. A thread draws the
// next number, waits until every job of the earlier phases is done, and runs
// it. Threads share two counters, and poll neither: the one that ends a phase
// says so in a line of its own. One that wakes late costs nothing, and one that
// waits knows its next job and prefetches for it. But one that loses its core
// holds up the others, so there should be a core for each.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "runtime.h"

enum {
  SPINS = 2000,         // polls before a waiting thread offers its core to others
  IDLE_NANOS = 500000,  // how long a thread polls for the next step before it sleeps
  PAGE = 1 << 16,       // the largest that Linux has
  FENCE = 1 << 26,      // bytes after scratch memory, in which any access faults
};

typedef struct {
  float *data;
  int64_t floats;
} Scratch;

typedef struct {
  Pool *pool;
  pthread_t thread;
  Scratch local;
} Worker;

struct Pool {
  _Alignas(LINE) _Atomic int64_t drawn;
  _Alignas(LINE) _Atomic int64_t done;
  _Alignas(LINE) _Atomic int64_t released;  // what done was when the last phase ended
  _Alignas(LINE) _Atomic int64_t step;
  _Atomic(Program *) program;  // the running one
  _Atomic int working;         // threads that may be looking at it
  _Atomic bool closing;
  pthread_mutex_t lock;
  pthread_cond_t wake;
  Scratch shared;
  bool pinned;
  cpu_set_t cores;
  int threads;
  Worker workers[];  // the first is the caller of tacho_program_wait
};

typedef struct {
  Phase phase;
  int64_t op, first, end;  // first and end number its jobs
  int64_t shared_floats, local_floats;
  bool ends_op, guarded;
} Stage;

typedef struct {
  void *args;
  int64_t first_stage, end_nanos;
} Op;

struct Program {
  Pool *pool;
  Op *ops;  // and one more, whose first stage is the end
  Stage *stages;
  int64_t op_count, stage_count, jobs, start_nanos, begin_nanos;
  const Stage *from;   // the stage that this run starts with,
  int64_t until;       // and the job that it ends before
  _Atomic int signal;  // of the first fault
  int64_t faulted_op;
  int threads;
  bool timed;
};

static int64_t nanos(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

void tacho_relax(int64_t polls) {
  if (polls > SPINS) sched_yield();
#if defined __x86_64__
  __builtin_ia32_pause();
#elif defined __aarch64__
  __asm__ volatile("yield");
#endif
}

static void await_done(Pool *pool, int64_t jobs) {
  for (int64_t polls = 0; pool->released < jobs; polls++) tacho_relax(polls);
}

// After a fault the remaining jobs are only counted.
static void run_job(Program *p, const Stage *s, const Job *job) {
  if (p->signal) return;
  if (!s->guarded) return s->phase.run(job);
  int signal = tacho_guarded(s->phase.run, job), none = 0;
  if (signal && atomic_compare_exchange_strong(&p->signal, &none, signal)) p->faulted_op = s->op;
}

// A user's variant gets the end of the scratch, so that it faults if it takes more than it has asked for.
static float *part_of(Scratch s, const Stage *stage, int64_t floats) {
  return stage->guarded && s.data ? s.data + s.floats - round_up(floats, LINE / sizeof(float)) : s.data;
}

static void release(Scratch s) {
  if (s.data) munmap(s.data, s.floats * sizeof(float) + FENCE);
}

static void work(Worker *me, Program *p) {
  Pool *pool = me->pool;
  const Stage *s = p->from, *before = 0;
  for (int64_t number; (number = pool->drawn++) < p->until; before = s) {
    while (number >= s->end) s++;
    Job job = {p->ops[s->op].args,
               number - s->first,
               s->phase.jobs,
               p->threads,
               part_of(pool->shared, s, s->shared_floats),
               part_of(me->local, s, s->local_floats),
               s != before};
    if (s->phase.warm) {
      for (int64_t turn = 0; pool->released < s->first && s->phase.warm(&job, turn); turn++) continue;
    }
    await_done(pool, s->first);
    if (p->timed && !number) p->begin_nanos = nanos() - p->start_nanos;
    run_job(p, s, &job);
    if (++pool->done < s->end) continue;
    if (p->timed && s->ends_op) p->ops[s->op].end_nanos = nanos() - p->start_nanos;
    atomic_store_explicit(&pool->released, s->end, memory_order_release);
  }
}

static void await_step(Pool *pool, int64_t seen) {
  for (int64_t polls = 0, until = nanos() + IDLE_NANOS; nanos() < until; polls++) {
    if (pool->step != seen) return;
    tacho_relax(polls);
  }
  pthread_mutex_lock(&pool->lock);
  while (pool->step == seen) pthread_cond_wait(&pool->wake, &pool->lock);
  pthread_mutex_unlock(&pool->lock);
}

static void announce_step(Pool *pool) {
  pthread_mutex_lock(&pool->lock);
  pool->step++;
  pthread_cond_broadcast(&pool->wake);
  pthread_mutex_unlock(&pool->lock);
}

static void *serve(void *worker) {
  Pool *pool = ((Worker *)worker)->pool;
  char spare[1 << 16];  // on which a guard can catch an overflow of the rest of the stack
  sigaltstack(&(stack_t){.ss_sp = spare, .ss_size = sizeof spare}, 0);
  for (int64_t seen = 0;;) {
    await_step(pool, seen);
    seen = pool->step;
    if (pool->closing) return 0;
    pool->working++;
    Program *p = pool->program;
    if (p && (Worker *)worker < pool->workers + p->threads) work(worker, p);
    pool->working--;
  }
}

void tacho_program_start(Program *p, int64_t first, int64_t end) {
  Pool *pool = p->pool;
  if (p->timed) p->start_nanos = nanos();
  p->signal = 0;
  p->from = p->stages + p->ops[first].first_stage;
  p->until = end < p->op_count ? p->stages[p->ops[end].first_stage].first : p->jobs;
  pool->drawn = pool->done = pool->released = p->from->first;
  pool->program = p;
  announce_step(pool);
}

Fault tacho_program_wait(Program *p) {
  Pool *pool = p->pool;
  cpu_set_t callers;
  bool moved = pool->pinned && !sched_getaffinity(0, sizeof callers, &callers) &&
               !sched_setaffinity(0, sizeof pool->cores, &pool->cores);
  work(&pool->workers[0], p);
  await_done(pool, p->until);
  pool->program = NULL;
  for (int64_t polls = 0; pool->working; polls++) tacho_relax(polls);
  if (moved) sched_setaffinity(0, sizeof callers, &callers);
  return (Fault){p->signal, p->faulted_op};
}

int64_t tacho_program_op_end(const Program *p, int64_t op) {
  return op < 0 ? p->begin_nanos : p->ops[op].end_nanos;
}

int64_t tacho_program_op_phases(const Program *p, int64_t op) {
  return p->ops[op + 1].first_stage - p->ops[op].first_stage;
}

Pool *tacho_pool_new(int threads) {
  size_t size = round_up(sizeof(Pool) + threads * sizeof(Worker), LINE);
  Pool *pool = aligned_alloc(LINE, size);
  if (!pool) return 0;
  memset(pool, 0, size);
  pthread_mutex_init(&pool->lock, 0);
  pthread_cond_init(&pool->wake, 0);
  pool->workers[pool->threads++].pool = pool;

  sigset_t all, before;  // signals are for Go's threads
  sigfillset(&all);
  for (int i = 0; i < FAULT_SIGNALS; i++) sigdelset(&all, tacho_fault_signals[i]);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int error = 0;
  while (!error && pool->threads < threads) {
    Worker *w = &pool->workers[pool->threads];
    w->pool = pool;
    if (!(error = pthread_create(&w->thread, 0, serve, w))) pool->threads++;
  }
  pthread_sigmask(SIG_SETMASK, &before, 0);
  if (!error) return pool;
  tacho_pool_free(pool);
  errno = error;
  return 0;
}

int tacho_pool_pin(Pool *pool, const int *cores, int count) {
  for (int i = 0; i < count; i++) CPU_SET(cores[i], &pool->cores);
  pool->pinned = true;
  int error = 0;
  for (int i = 1; i < pool->threads && !error; i++)
    error = pthread_setaffinity_np(pool->workers[i].thread, sizeof pool->cores, &pool->cores);
  return error;
}

void tacho_pool_free(Pool *pool) {
  pool->closing = true;
  announce_step(pool);
  for (int i = 0; i < pool->threads; i++) {
    if (i > 0) pthread_join(pool->workers[i].thread, 0);
    release(pool->workers[i].local);
  }
  pthread_cond_destroy(&pool->wake);
  pthread_mutex_destroy(&pool->lock);
  release(pool->shared);
  free(pool);
}

// All ones is a NaN, so a kernel that reads scratch before it writes it cannot pass a test.
static void poison(Scratch s) {
  if (s.data) memset(s.data, 0xff, s.floats * sizeof(float));
}

void tacho_pool_poison(Pool *pool) {
  poison(pool->shared);
  for (int i = 0; i < pool->threads; i++) poison(pool->workers[i].local);
}

static bool reserve(Scratch *s, int64_t floats) {
  if (floats <= s->floats) return true;
  int64_t bytes = round_up(floats * sizeof(float), PAGE);
  Scratch larger = {mmap(0, bytes + FENCE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                    bytes / sizeof(float)};
  if (larger.data == MAP_FAILED) return false;
  if (mprotect(larger.data, bytes, PROT_READ | PROT_WRITE)) return release(larger), false;
  release(*s);
  poison(*s = larger);
  return true;
}

Program *tacho_program_new(Pool *pool, int64_t ops, int threads, bool timed) {
  Program *p = malloc(sizeof *p);
  if (!p) return 0;
  *p = (Program){pool, calloc(ops + 1, sizeof(Op)), calloc(ops * MAX_PHASES + 1, sizeof(Stage)),
                 .threads = threads, .timed = timed};
  if (p->ops && p->stages) return p;
  tacho_program_free(p);
  return 0;
}

bool tacho_program_add(Program *p, const Variant *v, const void *args, int64_t args_size) {
  Pool *pool = p->pool;
  Plan plan = tacho_plan(v, args, p->threads);
  if (!reserve(&pool->shared, plan.shared_floats)) return false;
  for (int i = 0; i < pool->threads; i++)
    if (!reserve(&pool->workers[i].local, plan.local_floats)) return false;
  void *copy = malloc(args_size);
  if (!copy) return false;

  for (Phase *phase = plan.phases; phase < plan.phases + MAX_PHASES && phase->run; phase++) {
    p->stages[p->stage_count++] = (Stage){*phase,
                                          p->op_count,
                                          p->jobs,
                                          p->jobs + phase->jobs,
                                          plan.shared_floats,
                                          plan.local_floats,
                                          .guarded = v->guarded};
    p->jobs += phase->jobs;
  }
  p->stages[p->stage_count - 1].ends_op = true;
  p->ops[p->op_count++].args = memcpy(copy, args, args_size);
  p->ops[p->op_count].first_stage = p->stage_count;
  return true;
}

void tacho_program_free(Program *p) {
  for (int64_t i = 0; i < p->op_count; i++) free(p->ops[i].args);
  free(p->ops);
  free(p->stages);
  free(p);
}
