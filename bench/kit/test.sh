#!/usr/bin/env bash
# usage: test.sh [TEST...]
#
# Runs the built kit on the simulator, from a copy away from the checkout, so that no time on a GPU goes to a typo.
set -eEuo pipefail
build=$(cd "$(dirname "$0")/../../build" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'tail -n 60 "$out/log.txt" "$out.printed"; echo "failed at line $LINENO of test.sh, called from ${BASH_LINENO[*]}"' ERR

# With the checkout, that stays within the 64 MiB that a GPU job may be limited to.
size=$(du -sm --apparent-size "$build/gpu-kit" | cut -f 1)
[ "$size" -lt 48 ] || { echo "the kit takes $size MiB, and must stay under 48" && exit 1; }
cp -r "$build/gpu-kit" "$scratch/the kit"

# The real compute-sanitizer needs a GPU. This one takes the same options and just runs the program.
mkdir "$scratch/bin" "$scratch/tmp"
cat >"$scratch/bin/compute-sanitizer" <<'EOF'
#!/usr/bin/env bash
[[ "$1 $2 $3 $4" =~ ^--tool\ (mem|race|sync|init)check\ --error-exitcode\ 1$ ]] && exec "${@:5}"
EOF
chmod +x "$scratch/bin/compute-sanitizer"
export PATH=$scratch/bin:$PATH LD_LIBRARY_PATH=$build/sim XDG_CACHE_HOME=$scratch/cache TMPDIR=$scratch/tmp
export TACHO_KIT_DEADLINE=3600 TACHO_KIT_STAGE_TIMEOUT=900

# A second copy has stages that misbehave, for the tests of the runner.
cp -rs "$scratch/the kit" "$scratch/rigged kit"
cp --remove-destination "$scratch/the kit/stages.sh" "$scratch/rigged kit"
cat >>"$scratch/rigged kit/stages.sh" <<'EOF'
all_stages+=(first last fail flood few hang)
stage_first() { echo "first spoke" && echo kept >"$results/first.txt"; }
stage_last() { echo "last spoke"; }
stage_fail() { seq 100 | sed 's/^/line /' && return 1; }
stage_few() { apart $(parts TestVariantsMatchTheReference | grep -E '/(add|copy|scale)$') TestAbsent; }
stage_flood() {
  echo "the flood begins" && head -c 20M /dev/zero | tr '\0' '\n' && echo "the flood ends"
  head -c 17M /dev/urandom >"$results/huge"
}

# It leaves three processes, in three groups: a stopped bench-server, its server, and an orphan.
stage_hang() {
  local orphan server
  orphan=$(set -m; sleep 600 >/dev/null & echo $!)
  "$scratch/tacho" bench-server --device cpu --load-format dummy --model-path models/llama --host 127.0.0.1 --port 0 \
    --skip-tokenizer-init --batch-size $(seq 64) --input-len 4 --output-len 64 --result-filename "" >/dev/null 2>&1 &
  until server=$(grep -lsP "^PPid:\t$!$" /proc/[0-9]*/status | cut -d / -f 3); grep -qsaw serve "/proc/${server:-none}/cmdline"; do :; done
  kill -STOP $!
  echo "hung: $! $server $orphan"
  wait -f $!
}
EOF

# run STATUS KIT [STAGE...] runs a kit into $out, and wants that exit status.
run() {
  local status=0
  "$scratch/$2 kit/run.sh" "$out" "${@:3}" >"$out.printed" 2>&1 || status=$?
  [ $status = "$1" ]
}

# results WANT compares the table's stages, as in "driver PASS ops FAIL".
results() { [ "$(awk '$2 ~ /^[A-Z]+$/ { print $1, $2 }' "$out/summary.txt" | xargs)" = "$1" ]; }

count() { [ "$(grep -cE "$2" "$3" || true)" = "$1" ]; }

three_small_files() {
  [ "$(find "$out" -mindepth 1 -printf '%P\n' | sort | xargs)" = "log.txt results.tar.gz summary.txt" ]
  [ -z "$(find "$out" -size +10M)" ]
}

archived() { tar -tzf "$out/results.tar.gz" "${@/#/./}" >/dev/null; }

# eventually COMMAND... waits up to 30 seconds for something that another process does.
eventually() {
  local give_up=$((SECONDS + 30))
  until "$@" || [ $SECONDS -ge $give_up ]; do sleep 0.1; done
  "$@"
}

has_hung() { grep -qs '^hung: ' "$out/log.txt"; }

hung_processes_are_gone() {
  local pids pid
  pids=$(grep -xP 'hung:( \d+){3}' "$out/log.txt") || return 1
  for pid in ${pids#hung:}; do
    if grep -qsP '^State:\t[^Z]' "/proc/$pid/status"; then return 1; fi
  done
}

test_every_stage() {
  run 0 the
  three_small_files
  [ -z "$(ls -A "$TMPDIR")" ]
  archived results.jsonl ceilings.jsonl server.jsonl ops.jsonl ops.txt
  count 3 '^== (driver|conformance|headline)$' <(grep -m 3 '^== ' "$out/log.txt")
  count 5 '^(variants|shapes|overlap|files|nccl) +PASS' "$out/summary.txt"
  [ ! -e "$build/gpu-kit/witnesses.tar.gz" ] || count 1 '^witnesses +PASS' "$out/summary.txt"
  count 1 '^parallel +SKIPPED' "$out/summary.txt"
  count 3 '^ceilings for .*float.* [0-9.]*[1-9][0-9.]* GB/s' "$out/summary.txt"
  count 2 '^server, .* [1-9][0-9]* token/s' "$out/summary.txt"
  count 9 '[0-9] +[0-9.]+ (ms|token/s) +.*simulator' <(grep -m 1 -A 9 '^model ' "$out/summary.txt") # each headline has a target
  count 4 '^[a-zA-Z].*: +[0-9.]+ (times|TFLOP/s|µs), and the H100 target is ' "$out/summary.txt"
  count 1 '^CPU, +1 threads: prefill +[1-9][0-9]* token/s' "$out/summary.txt"
  count 1 "^CPU, +$("$build/tacho" info --device cpu --json | grep -oP '"threads":\K[0-9]+') threads: .* decode +[0-9.]*[1-9]" "$out/summary.txt"
  count 1 '^This ran on the simulator' "$out/summary.txt"
  count 0 'left' "$out/summary.txt"
  grep -q 'PASS: TestVariantsMatchTheReference/matmul ' "$out/log.txt"
  grep -q 'PASS: TestOneGraphServesChangingLengths ' "$out/log.txt"
}

test_two_gpus() {
  TACHO_SIM_DEVICES=2 run 0 the nccl parallel
  results "nccl PASS parallel PASS"
}

test_a_gpu_that_is_not_supported() {
  TACHO_SIM_ARCH=75 run 1 the driver fixtures
  results "driver FAIL fixtures FAIL"
}

test_a_fault_spoils_one_op() {
  TACHO_SIM_FAULT=plain_add run 1 rigged few
  count 2 'PASS: TestVariantsMatchTheReference/(copy|scale) ' "$out/log.txt"
  grep -q 'variant plain.*ILLEGAL_ADDRESS' "$out.printed"
  count 2 '^    FAILED (TestVariantsMatchTheReference/add|TestAbsent)$' "$out.printed"
  grep -q '2 of 4 failed' "$out.printed"
}

# The stand-ins lie where PyTorch's wheels for CUDA 13 have the real ones.
test_libraries_in_wheels() {
  local driver=$scratch/driver wheels=$scratch/site/nvidia
  if [ "$(env LD_LIBRARY_PATH= LD_PRELOAD="libcublasLt.so.$(cat "$build/gpu-kit/cuda-major") libnccl.so.2" true 2>&1 | wc -l)" != 2 ]; then
    echo "not run here: finding libraries in wheels, since the system has its own" && return
  fi
  mkdir -p "$wheels"/{cu13,nccl}/lib
  cp -r "$build/sim" "$driver"
  mv "$driver"/libcublasLt.so* "$wheels/cu13/lib"
  mv "$driver"/libnccl.so* "$wheels/nccl/lib"
  LD_LIBRARY_PATH=$driver PYTHONPATH=$scratch/site run 0 the driver nccl
  results "driver PASS nccl PASS"
  count 2 "is taken from $wheels/(cu13|nccl)/lib$" "$out/log.txt"
  count 0 'cuBLASLt cannot be used' "$out/log.txt"
}

test_a_failure_shows_its_tail() {
  run 1 rigged first fail last
  results "first PASS fail FAIL last PASS"
  count 20 '^    line ([89][0-9]|100)$' "$out.printed"
  count 0 'spoke|line 80' "$out.printed"
}

test_a_flood_leaves_small_files() {
  run 0 rigged first flood last
  three_small_files
  archived first.txt
  count 4 'the flood (begins|ends)|last spoke|^huge is left out' "$out/log.txt"
}

test_a_hung_stage_is_killed() {
  TACHO_KIT_STAGE_TIMEOUT=5 run 1 rigged hang last
  results "hang TIMEOUT last PASS"
  hung_processes_are_gone
  grep -q '^    killing .*tacho bench-server' "$out.printed"
}

test_the_deadline_leaves_stages_to_a_second_run() {
  local began=$SECONDS
  TACHO_KIT_DEADLINE=7 run 3 rigged first hang last
  [ $((SECONDS - began)) -lt 20 ]
  results "first PASS hang CUT last LEFT"
  hung_processes_are_gone

  # The line that it printed is pasted, once the stage no longer hangs.
  tail -n 1 "$out.printed" >"$scratch/pasted"
  echo 'stage_hang() { :; }' >>"$scratch/rigged kit/stages.sh"
  bash "$scratch/pasted" >"$out.printed"
  results "first PASS hang PASS last PASS"
  three_small_files
  archived first.txt
  count 2 spoke "$out/log.txt"
  rm -r "$out"
  bash "$scratch/pasted" >"$out.printed"
  results "hang PASS last PASS"
  sed -i '$d' "$scratch/rigged kit/stages.sh"
}

test_a_killed_run_reports() {
  local signal status
  for signal in TERM:3 KILL:137; do
    rm -rf "$out"
    TMPDIR=$scratch "$scratch/rigged kit/run.sh" "$out" first hang last >"$out.printed" &
    eventually has_hung
    kill -"${signal%:*}" $!
    status=0
    wait $! 2>/dev/null || status=$?
    [ $status = "${signal#*:}" ]
    eventually hung_processes_are_gone
    results "first PASS hang CUT last LEFT"
    [[ $(tail -n 1 "$out/summary.txt") == *' hang last' ]]
    archived first.txt
  done
}

test_bad_arguments() {
  run 2 the driver nonesuch
  TACHO_KIT_DEADLINE=9m run 2 the
  TACHO_KIT_STAGE_TIMEOUT=0 run 2 the
  [ ! -e "$out" ]
}

tests=("$@")
[ $# -gt 0 ] || mapfile -t tests < <(compgen -A function test_)
for test in "${tests[@]}"; do
  out="$scratch/out of $test" began=$SECONDS
  "$test"
  echo "ok $test ($((SECONDS - began)) s)"
done
