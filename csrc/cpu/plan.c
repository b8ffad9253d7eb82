// Whether a variant can run an op on this processor, and how.
#include "runtime.h"

#ifdef __aarch64__
#include <sys/auxv.h>
#endif

static const char *lacking(Tier tier) {
#if defined __x86_64__
#define HAS __builtin_cpu_supports
  // Every processor with AVX2 and FMA has F16C too.
  if (tier >= TIER_AVX2 && !(HAS("avx2") && HAS("fma"))) return "needs a processor with AVX2 and FMA";
  if (tier >= TIER_AVX512 && !(HAS("avx512f") && HAS("avx512vl") && HAS("avx512bw") && HAS("avx512dq")))
    return "needs a processor with AVX-512 F, VL, BW and DQ";
  if (tier == TIER_AVX512_BF16 && !HAS("avx512bf16")) return "needs a processor with AVX-512 BF16";
  if (tier == TIER_AVX512_VNNI && !HAS("avx512vnni")) return "needs a processor with AVX-512 VNNI";
  if (tier == TIER_AVX512_ADDERS && !__builtin_cpu_is("amd"))
    return "needs a processor that adds while it multiplies, as AMD's do";
#elif defined __aarch64__
  if (tier == TIER_NEON_DOT && !(getauxval(AT_HWCAP) & HWCAP_ASIMDDP))
    return "needs a processor with NEON's dot products";
#endif
  return 0;
}

// Dots of bfloat16 have been timed only on AMD's processors, where they double the rate of multiplying.
static bool gains_nothing(Tier tier, const Plan *plan) {
#ifdef __x86_64__
  return tier == TIER_AVX512_BF16 && !(plan->rounds && __builtin_cpu_is("amd"));
#else
  return false;
#endif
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
  p.plan.slow |= gains_nothing(v->tier, &p.plan);
  return p.plan;
}
