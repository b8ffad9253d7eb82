// Whether a variant can run an op on this processor, and how.
#include "runtime.h"

static const char *lacking(Tier tier) {
#ifdef __x86_64__
  // Every processor with AVX2 and FMA has F16C too.
  if (tier >= TIER_AVX2 && !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")))
    return "needs a processor with AVX2 and FMA";
  if (tier >= TIER_AVX512 && !(__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                               __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")))
    return "needs a processor with AVX-512 F, VL, BW and DQ";
#endif
  return 0;
}

typedef struct {
  const Variant *variant;
  const void *args;
  Plan plan;
} Planning;

static void plan_as_job(const Job *job) {
  Planning *p = (Planning *)job->args;
  p->plan = p->variant->plan(p->args, job->threads);
}

Plan tacho_plan(const Variant *v, const void *args, int threads) {
  Planning p = {v, args, {.misfit = lacking(v->tier)}};
  if (p.plan.misfit) return p.plan;  // even the plan is compiled for its tier
  Job job = {&p, .threads = threads};
  if (!v->guarded)
    plan_as_job(&job);
  else if (tacho_guarded(plan_as_job, &job))
    return (Plan){.misfit = "faults in its plan, which may read shapes but no data"};
  for (int i = 0; i < MAX_PHASES && !p.plan.misfit; i++)
    if (p.plan.phases[i].run ? p.plan.phases[i].jobs < 1 : i == 0)
      p.plan.misfit = "plans a phase with no job";
  return p.plan;
}
