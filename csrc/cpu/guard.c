// Turns a fault in a user's kernel into an error, which spares the loaded model.
#define _GNU_SOURCE
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

#include "runtime.h"

const int tacho_fault_signals[FAULT_SIGNALS] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP};

static struct sigaction earlier[NSIG];  // Go's handlers, which serve all code that is not guarded

// It is not on the stack, where a kernel that overruns a local array would destroy it.
static __thread struct {
  sigjmp_buf back;
  volatile bool armed;
  volatile int signal;
} guard;

static void on_fault(int signal, siginfo_t *info, void *context) {
  if (!guard.armed) return earlier[signal].sa_sigaction(signal, info, context);
  guard.signal = signal;
  pthread_sigmask(SIG_SETMASK, &((ucontext_t *)context)->uc_sigmask, 0);
  siglongjmp(guard.back, 1);
}

static void install(void) {
  struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  sigfillset(&action.sa_mask);
  for (int i = 0; i < FAULT_SIGNALS; i++)
    sigaction(tacho_fault_signals[i], &action, &earlier[tacho_fault_signals[i]]);
}

// Such an overrun meets a cushion before the pool's frames, and the jump restores any registers that it hit.
static __attribute__((noinline)) void run_cushioned(void (*run)(const Job *), const Job *job) {
  char cushion[64 << 10];
  __asm__ volatile("" : : "r"(cushion));
  run(job);
  siglongjmp(guard.back, 1);
}

int tacho_guarded(void (*run)(const Job *), const Job *job) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, install);
  guard.signal = 0, guard.armed = true;
  if (!sigsetjmp(guard.back, 0)) run_cushioned(run, job);
  guard.armed = false;
  return guard.signal;
}
