#!/usr/bin/env bash
# Checks and times tacho on a GPU machine that has no Go and no network.
#
# usage: run.sh OUT_DIR [STAGE...]
#
# Stages go from cheap to dear, and go on after a failure. Each gets five minutes.
# OUT_DIR gets log.txt, summary.txt, result rows and traces. On the simulator the sizes are tiny.
set -uo pipefail
all_stages=(driver conformance variants fixtures files nccl sanitizer ceilings ops sweep formats models parallel server pytorch)
kit=$(cd "$(dirname "$0")" && pwd)
skipped=77 # the status of a stage whose tool is absent

unpack() { gunzip <"$kit/$1.gz" >"$out/$1" && chmod +x "$out/$1"; }
tacho() { "$out/tacho" "$@"; }
tests() { unpack cuda.test && "$out/cuda.test" -test.v "$@"; }
have() { command -v "$1" >/dev/null || { echo "there is no $1" && exit $skipped; }; }

# check FOLDER [FLAG...] checks a fixture, under the command in $under if there is one.
check() { ${under:-} "$out/tacho" check --device cuda --model-path "$1" --reference "$1/reference.safetensors" "${@:2}"; }

stage_driver() {
  if command -v nvidia-smi >/dev/null; then nvidia-smi; fi
  tacho info --device cuda --model-path meta-llama/Llama-3.2-1B
}

stage_conformance() { "$kit/conformance" "$kit/conformance.fatbin"; }

stage_variants() { tests -test.skip 'MachineCode|RealShapes|OnTheSimulator|TestFiles|TestCollectives'; }

stage_fixtures() {
  local model flags status=0 ways=("" --disable-cuda-graph "--dtype float16" "--dtype float32")
  if $simulated; then ways=(""); fi # the tests of cmd/tacho have the others
  for model in testdata/*; do
    for flags in "${ways[@]}"; do
      check "$model" $flags || status=1
    done
  done
  for flags in --quantization={fp8,mxfp4,modelopt_fp4,w8a8_int8} --kv-cache-dtype=fp8_{e4m3,e5m2}; do
    check testdata/qwen3 "$flags" || status=1
  done
  return $status
}

stage_files() {
  [ -n "${CUDA_HOME:-}" ] || have nvcc
  tests -test.run TestFiles -test.short="$simulated"
}

stage_sanitizer() {
  have compute-sanitizer
  local tool under status=0 flags=(--skip-self-check --max-total-tokens 1024) tools=(memcheck racecheck synccheck initcheck)
  if $simulated; then tools=(memcheck); fi # which is only a stand-in there
  for tool in "${tools[@]}"; do
    under="compute-sanitizer --tool $tool --error-exitcode 1"
    check testdata/llama "${flags[@]}" --chunked-prefill-size 40 || status=1
    check testdata/qwen3 "${flags[@]}" --kernel matmul=gemm || status=1
    check testdata/qwen3-fp8 "${flags[@]}" || status=1
  done
  return $status
}

# sweep NAME MODEL BATCH INPUT OUTPUT [FLAG...]
sweep() {
  local name=$1 model=$2 batch=$3 input=$4 output=$5
  shift 5
  if $simulated; then input=4 output=2; fi
  tacho bench --device cuda --load-format dummy --model-path "$model" --json-model-override-args "$overrides" --repeat "$repeat" \
    --run-name "$name" --batch-size $batch --input-len "$input" --output-len "$output" --result-filename "$out/results.jsonl" "$@"
}

stage_ceilings() {
  local dtype
  for dtype in bfloat16 float16 float32; do
    sweep ceilings meta-llama/Llama-3.2-1B 1 4 2 --dtype $dtype --result-filename "$out/ceilings.jsonl" || return 1
  done
}

stage_ops() {
  local model batches="1 8 64" input=1024 status=0
  if $simulated; then batches=1 input=4; fi
  for model in Llama-3.2-1B Llama-3.1-8B; do
    sweep ops "meta-llama/$model" "$batches" $input 4 --repeat 1 --result-filename "$out/ops.jsonl" \
      --profile --profile-filename-prefix "$out/$model" || status=1
  done
  tacho op bench --device cuda --model-path meta-llama/Llama-3.1-8B --json-model-override-args "$overrides" --stage decode \
    --batch-size $batches --input-len $input --repeat "$repeat" --format go | tee "$out/ops.txt" || status=1
  return $status
}

stage_sweep() {
  local status=0
  sweep default meta-llama/Llama-3.2-1B 1 32 128 || status=1
  sweep no-overlap meta-llama/Llama-3.2-1B 1 32 128 --disable-dependent-launch || status=1
  sweep default meta-llama/Llama-3.1-8B 1 128 64 || status=1
  sweep default meta-llama/Llama-3.1-8B 8 1024 16 || status=1
  sweep own-gemm meta-llama/Llama-3.1-8B 8 1024 1 --kernel matmul=gemm || status=1
  sweep default Qwen/Qwen3-8B "32 64" 1024 16 || status=1
  return $status
}

stage_formats() {
  local model=Qwen/Qwen3-8B format prompts=8 status=0
  if $simulated; then prompts=17; fi # of four tokens, which is enough for cublaslt_fp8
  for format in fp8 mxfp4 modelopt_fp4 w8a8_int8; do
    sweep $format $model "1 32" 128 64 --quantization $format || status=1
  done
  sweep fp8 $model $prompts 1024 1 --quantization fp8 || status=1
  sweep cublaslt_fp8 $model $prompts 1024 1 --quantization fp8 --prefer-kernel cublaslt_fp8 || status=1
  sweep w8a8_int8 $model $prompts 1024 1 --quantization w8a8_int8 || status=1
  return $status
}

stage_models() {
  local status=0
  sweep kv-fp8_e4m3 Qwen/Qwen3-8B "32 64" 1024 16 --kv-cache-dtype fp8_e4m3 || status=1
  sweep default google/gemma-3-1b-it "1 32" 1024 16 || status=1
  sweep default Qwen/Qwen3-30B-A3B "1 32" 128 64 || status=1
  sweep fp8 Qwen/Qwen3-30B-A3B "1 32" 128 64 --quantization fp8 || status=1
  return $status
}

stage_server() {
  local run status=0 sizes=(--batch-size 1 32 --input-len 128 --output-len 256)
  if $simulated; then sizes=(--batch-size 2 --input-len 4 --output-len 3 --skip-warmup --skip-server-warmup); fi
  for run in default: no-overlap:--disable-overlap-schedule; do
    tacho bench-server --device cuda --load-format dummy --model-path meta-llama/Llama-3.2-1B --json-model-override-args "$overrides" \
      --host 127.0.0.1 --port 0 --skip-tokenizer-init --max-running-requests 32 --max-total-tokens 65536 "${sizes[@]}" \
      --run-name "${run%:*}" ${run#*:} --result-filename "$out/server.jsonl" || status=1
  done
  return $status
}

stage_pytorch() {
  have python3
  python3 -c 'import torch, transformers' || exit $skipped
  local flags=(--device cuda --compile --input-len 32 --output-len 128)
  if $simulated; then flags=(--device cpu --input-len 4 --output-len 2); fi
  tacho info --json --device cpu --model-path meta-llama/Llama-3.2-1B --json-model-override-args "$overrides" |
    python3 "$kit/torch_one_batch.py" "${flags[@]}" | tee -a "$out/results.jsonl"
}

# have_nccl takes PyTorch's copy where the system has none.
have_nccl() {
  loads() { [ -z "$(LD_PRELOAD=libnccl.so.2 env true 2>&1)" ]; }
  loads || LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$(python3 -c 'import nvidia.nccl as n; print(list(n.__path__)[0])')/lib
  export LD_LIBRARY_PATH
  loads || { echo "there is no libnccl.so.2" && exit $skipped; }
}

stage_nccl() {
  have_nccl
  NCCL_DEBUG=WARN tests -test.run TestCollectives
}

stage_parallel() {
  tacho info --device cuda --base-gpu-id 1 --skip-self-check >/dev/null || { echo "there is no second GPU" && exit $skipped; }
  have_nccl
  local status=0
  check testdata/llama --tp-size 2 || status=1
  check testdata/qwen3 --tp-size 2 --disable-cuda-graph || status=1
  sweep tp2 meta-llama/Llama-3.1-8B 1 128 64 --tp-size 2 || status=1
  sweep tp2 meta-llama/Llama-3.1-8B 8 1024 16 --tp-size 2 || status=1
  return $status
}

# rows FILE PROGRAM runs an awk program, with each row's keys in v.
rows() { awk -F '(, |: )"?' '{ split("", v); gsub(/[{}"]/, ""); for (i = 1; i < NF; i++) if (!($i in v)) v[$i] = $(i + 1) }'"$2" "$1"; }

# figures prints the main keys of each result row, and what is hoped for on an H100 SXM.
figures() {
  rows "$1" 'BEGIN {
      target["meta-llama/Llama-3.2-1B default 1"] = "0.95 ms"; target["meta-llama/Llama-3.1-8B default 1"] = "5.9 ms"
      target["meta-llama/Llama-3.1-8B default 8"] = "45000 token/s"; target["Qwen/Qwen3-8B fp8 1"] = "3.6 ms"
      target["Qwen/Qwen3-8B default 32"] = "7.9 ms"; target["Qwen/Qwen3-8B default 64"] = "10.0 ms"
      target["Qwen/Qwen3-30B-A3B default 1"] = "3.5 ms"
      printf "%-24s %-12s %5s %5s %15s %10s  %-13s  %s\n", "model", "run", "batch", "input", "prefill token/s", "decode ms", "H100 target", "device" }
    { printf "%-24s %-12s %5d %5d %15.0f %10s  %-13s  %s\n", v["model"], v["run_name"], v["batch_size"], v["input_len"], v["prefill_throughput"],
        v["output_len"] == 1 ? "-" : sprintf("%.3f", 1000 * v["median_decode_latency"]),
        target[v["model"] " " v["run_name"] " " v["batch_size"]], v["device_name"] ? v["device_name"] : v["device"] }'
}

served() {
  rows "$1" '{ printf "server, %-10s at batch %2d: %8.1f ms to the last first token, then %.0f token/s\n",
    v["run_name"], v["batch_size"], 1000 * v["last_ttft"], v["output_throughput"] }'
}

# ceilings prints those of each result row.
ceilings() {
  sed -E 's/.*"dtype": "([a-z0-9]+)".*"ceilings": \{"flop_per_s": ([^,]+), "gb_per_s": ([^}]+)\}.*/\1 \2 \3/' "$1" |
    awk '{ printf "ceilings for %-9s %8.1f GB/s read, %8.3f TFLOP/s\n", $1 ":", $3, $2 / 1e12 }'
}

if [ $# -eq 0 ]; then
  echo "usage: run.sh OUT_DIR [STAGE...], with the stages ${all_stages[*]}" >&2
  exit 2
fi
mkdir -p "$1" && out=$(cd "$1" && pwd) && cd "$kit" || exit 1
shift
for stage; do
  declare -F "stage_$stage" >/dev/null || { echo "there is no stage $stage; there are ${all_stages[*]}" >&2 && exit 2; }
done
[ $# -gt 0 ] || set -- "${all_stages[@]}"

trap 'rm -f "$out/tacho" "$out/cuda.test"' EXIT
unpack tacho || exit 1

# cuBLASLt comes with the toolkit.
if nvcc=$(command -v nvcc); then export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${nvcc%/bin/nvcc}/lib64; fi
simulated=false overrides='{}' repeat=3
if [[ $(tacho info --json --device cuda --skip-self-check 2>/dev/null) == *simulator* ]]; then
  simulated=true repeat=1
  # shellcheck disable=SC2089 # the quotes are JSON's
  overrides='{"num_hidden_layers": 1, "hidden_size": 128, "intermediate_size": 128, "moe_intermediate_size": 32, "head_dim": 64, "num_attention_heads": 8, "vocab_size": 512}'
fi
# shellcheck disable=SC2090
export kit out skipped simulated overrides repeat
mapfile -t functions < <(compgen -A function)
export -f "${functions[@]}"

failed=0
printf '%-12s %-8s %s\n' stage result seconds >"$out/summary.txt"
for stage; do
  echo "== $stage" | tee -a "$out/log.txt"
  SECONDS=0
  timeout 300 bash -o pipefail -c "stage_$stage" >>"$out/log.txt" 2>&1
  case $? in
    0) result=PASS ;;
    "$skipped") result=SKIPPED ;;
    124) result=TIMEOUT failed=1 ;;
    *) result=FAIL failed=1 ;;
  esac
  printf '%-12s %-8s %s\n' "$stage" $result $SECONDS >>"$out/summary.txt"
done
{
  if [ -s "$out/ceilings.jsonl" ]; then ceilings "$out/ceilings.jsonl"; fi
  if [ -s "$out/results.jsonl" ]; then figures "$out/results.jsonl"; fi
  if [ -s "$out/server.jsonl" ]; then served "$out/server.jsonl"; fi
  if $simulated; then echo "This ran on the simulator: no figure above is a GPU's."; fi
} >>"$out/summary.txt"
cat "$out/summary.txt"
exit $failed
