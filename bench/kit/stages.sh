# shellcheck shell=bash
# The kit's stages. To add one, write a function stage_NAME and put NAME in the list.
#
# A stage runs in $scratch, in a process of its own. It returns 0, fails or calls skip. What it
# prints goes to the log, and what it writes in $results to the archive. On the simulator the sizes are tiny.
# shellcheck disable=SC2154

# shellcheck source=bench/kit/prepare.sh
. "$kit/prepare.sh"

# What a short run should not miss comes first.
# shellcheck disable=SC2034
all_stages=(driver conformance headline targets variants fixtures shapes overlap witnesses ceilings ops sweep formats models families server files nccl sanitizer parallel pytorch flashinfer threads)

# These get so many times a stage's limit. The first autotunes four models.
# shellcheck disable=SC2034
declare -A longer_stages=([headline]=2)

# check FOLDER [FLAG...] checks a fixture, under the command in $under if there is one.
check() { ${under:-} "$scratch/tacho" check --device cuda --model-path "$1" --reference "$1/reference.safetensors" "${@:2}"; }

overrides() {
  scaled '{}' '{"num_hidden_layers": 1, "hidden_size": 128, "intermediate_size": 128, "moe_intermediate_size": 32, "head_dim": 64, "num_attention_heads": 8, "vocab_size": 512}'
}

# sweep NAME MODEL BATCH INPUT OUTPUT [FLAG...] has the variants by rank, unless $autotune is set.
sweep() {
  local name=$1 model=$2 batch=$3 input=$4 output=$5
  shift 5
  if $simulated; then input=4 output=2; fi
  tacho bench --device cuda --load-format dummy --model-path "$model" --json-model-override-args "$(overrides)" --repeat "$(scaled 3 1)" \
    --autotune "${autotune:-off}" --run-name "$name" --batch-size $batch --input-len "$input" --output-len "$output" --result-filename "$results/results.jsonl" "$@"
}

have_nccl() { loads libnccl.so.2 || skip "there is no libnccl.so.2"; }

stage_driver() {
  if command -v nvidia-smi >/dev/null; then nvidia-smi; fi
  tacho info --device cuda --model-path meta-llama/Llama-3.2-1B
}

stage_conformance() { unpack conformance && "$scratch/conformance" "$kit/conformance.fatbin"; }

# The cases of bench that have a target in table.sh. FP8 is last, since the host takes long to quantise the weights.
stage_headline() {
  local status=0 autotune=auto
  sweep default meta-llama/Llama-3.2-1B 1 32 128 || status=1
  sweep default Qwen/Qwen3-8B "1 8" 128 64 || status=1
  sweep default Qwen/Qwen3-8B "32 64" 1024 16 || status=1
  sweep default meta-llama/Llama-3.1-8B 8 1024 16 || status=1
  sweep default Qwen/Qwen3-30B-A3B 1 128 64 || status=1
  sweep fp8 Qwen/Qwen3-8B "1 8" 1024 16 --quantization fp8 || status=1
  return $status
}

# The other targets.
stage_targets() {
  local status=0 ops=(tacho op bench --device cuda --format go --repeat "$(scaled 7 1)")
  {
    tests -test.run '^$' -test.bench 'Over(Greedy|EqualLengths)' -test.benchtime "$(scaled 3x 1x)" || status=1
    "${ops[@]}" attn_prefill --shape rows="$(scaled 8192 16)" heads=32 kv_heads=8 dim=128 || status=1
    "${ops[@]}" norm_qkv_rope matmul_add norm_matmul_act --model-path Qwen/Qwen3-8B --json-model-override-args "$(overrides)" \
      --quantization fp8 --stage decode --batch-size "$(scaled 256 65)" --input-len 4 || status=1
  } >"$results/targets.txt"
  cat "$results/targets.txt"
  return $status
}

stage_variants() {
  local ops others elsewhere='TestVariantsMatchTheReference|MachineCode|RealShapes|OnTheSimulator|TestOverlap|TestFiles|TestCollectives'
  ops=$(parts TestVariantsMatchTheReference) && others=$(tests -test.list ^Test | grep -vE "$elsewhere") || return 1
  apart $ops $others
}

stage_shapes() {
  local models
  models=$(parts TestRealShapes) || return 1
  if $simulated; then models=; fi # make test-cuda runs them, in minutes
  apart $models TestRealShapesInFP8
}

# One at a time, so that nothing else on the GPU comes between the kernels.
stage_overlap() {
  local cases
  cases=$(parts TestOverlapChangesNoBit) && at_once=1 apart $cases
}

stage_fixtures() {
  local model flags status=0 turn=0 ways=("" --disable-cuda-graph "--dtype float16" "--dtype float32")
  local models=(models/*) formats=(--quantization={fp8,mxfp4,modelopt_fp4,w8a8_int8} --kv-cache-dtype=fp8_{e4m3,e5m2})
  if $simulated; then models=(models/llama) formats=("${formats[0]}"); fi # the tests of cmd/tacho have the others
  for model in "${models[@]}"; do # each in one way, so that all fit the stage's time
    check "$model" ${ways[turn++ % 4]} || status=1
  done
  for flags in "${formats[@]}"; do
    check models/qwen3 "$flags" || status=1
  done
  return $status
}

# What passes here and on the simulator shows that the simulator reads those instructions as a GPU does.
stage_witnesses() {
  [ -e "$kit/witnesses.tar.gz" ] || skip "the kit was built without CUTLASS or Triton"
  python3 -c 'import numpy' || skip "there is no numpy"
  local names=('*')
  if $simulated; then names=(cutlass_cluster mma_bf16); fi # make test-witnesses runs them all
  find_library "libcudart.so.$cuda_major"
  tar -xzf "$kit/witnesses.tar.gz" -C "$scratch"
  python3 -B "$scratch/witness/run.py" "$scratch/witnesses" "${names[@]}"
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
    check models/llama "${flags[@]}" --chunked-prefill-size 40 || status=1
    check models/qwen3 "${flags[@]}" --kernel matmul=gemm || status=1
    check models/qwen3-fp8 "${flags[@]}" || status=1
  done
  return $status
}

stage_ceilings() {
  local dtype
  for dtype in bfloat16 float16 float32; do
    sweep ceilings meta-llama/Llama-3.2-1B 1 4 2 --dtype $dtype --result-filename "$results/ceilings.jsonl" || return 1
  done
}

stage_ops() {
  local model batches="1 8 64" input=1024 status=0
  if $simulated; then batches=1 input=4; fi
  for model in Llama-3.2-1B Llama-3.1-8B; do
    sweep ops "meta-llama/$model" "$batches" $input 4 --repeat 1 --result-filename "$results/ops.jsonl" \
      --profile --profile-filename-prefix "$results/$model" || status=1
  done
  tacho op bench --device cuda --model-path meta-llama/Llama-3.1-8B --json-model-override-args "$(overrides)" --stage decode \
    --batch-size $batches --input-len $input --repeat "$(scaled 3 1)" --format go | tee "$results/ops.txt" || status=1
  return $status
}

stage_sweep() {
  local status=0
  sweep by-rank meta-llama/Llama-3.2-1B 1 32 128 || status=1
  sweep no-overlap meta-llama/Llama-3.2-1B 1 32 128 --disable-dependent-launch || status=1
  sweep carveout-0 meta-llama/Llama-3.2-1B 1 32 128 --shared-memory-carveout 0 || status=1
  sweep carveout-228 meta-llama/Llama-3.2-1B 1 32 128 --shared-memory-carveout 228 || status=1
  sweep by-rank meta-llama/Llama-3.1-8B 1 128 64 || status=1
  sweep by-rank meta-llama/Llama-3.1-8B 8 1024 16 || status=1
  sweep cublaslt meta-llama/Llama-3.1-8B 8 1024 1 --kernel matmul=cublaslt matmul_add=cublaslt || status=1
  sweep own-gemm meta-llama/Llama-3.1-8B 8 1024 1 --kernel matmul=gemm || status=1
  return $status
}

stage_formats() {
  local model=Qwen/Qwen3-8B format prompts=8 status=0
  if $simulated; then prompts=17; fi # of four tokens, which is enough for cublaslt_fp8
  for format in fp8 mxfp4 modelopt_fp4 w8a8_int8; do
    sweep $format $model "1 32" 128 64 --quantization $format || status=1
  done
  sweep cublaslt_fp8 $model $prompts 1024 1 --quantization fp8 --prefer-kernel cublaslt_fp8 || status=1
  sweep w8a8_int8 $model $prompts 1024 1 --quantization w8a8_int8 || status=1
  return $status
}

stage_models() {
  local status=0
  sweep kv-fp8_e4m3 Qwen/Qwen3-8B "32 64" 1024 16 --kv-cache-dtype fp8_e4m3 || status=1
  sweep by-rank google/gemma-3-1b-it "1 32" 1024 16 || status=1
  sweep by-rank Qwen/Qwen3-30B-A3B 32 128 64 || status=1
  sweep fp8 Qwen/Qwen3-30B-A3B "1 32" 128 64 --quantization fp8 || status=1
  return $status
}

# A few layers of each recent family, as one of its usual ranks, and a step that verifies drafts.
stage_families() {
  local model status=0 part=(--keep-layers 4 --context-length 16384 --max-running-requests 32)
  if $simulated; then # the real shapes are too slow there
    for model in qwen3.5-moe deepseek-v3 glm-dsa deepseek-v4 gpt-oss; do
      tacho bench --device cuda --model-path models/$model --autotune off --input-len 4 --output-len 2 --keep-layers 1 \
        --speculative-num-draft-tokens 2 --result-filename "$results/families.jsonl" || status=1
    done
    return $status
  fi
  for model in Qwen/Qwen3.5-35B-A3B openai/gpt-oss-20b; do
    sweep families $model "1 32" 1024 16 "${part[@]}" || status=1
  done
  for model in V3 V3.2 V4-Flash; do
    sweep families deepseek-ai/DeepSeek-$model "1 32" 4096 16 "${part[@]}" --tp-size 8 --ep-size 8 --one-rank || status=1
  done
  sweep all-heads deepseek-ai/DeepSeek-V3.2 "1 32" 4096 16 --json-model-override-args '{"num_hidden_layers": 2}' \
    --context-length 16384 --max-running-requests 32 --kv-cache-dtype fp8_e4m3 --synthetic-kv || status=1
  sweep drafts meta-llama/Llama-3.1-8B "1 8" 1024 16 --speculative-num-draft-tokens 4 || status=1
  return $status
}

stage_server() {
  local run status=0 sizes=(--batch-size 1 32 --input-len 128 --output-len 256)
  if $simulated; then sizes=(--batch-size 2 --input-len 4 --output-len 3 --skip-warmup --skip-server-warmup); fi
  for run in default: no-overlap:--disable-overlap-schedule; do
    tacho bench-server --device cuda --load-format dummy --model-path meta-llama/Llama-3.2-1B --json-model-override-args "$(overrides)" \
      --host 127.0.0.1 --port 0 --skip-tokenizer-init --autotune off --max-running-requests 32 --max-total-tokens 65536 "${sizes[@]}" \
      --run-name "${run%:*}" ${run#*:} --result-filename "$results/server.jsonl" || status=1
  done
  return $status
}

stage_pytorch() {
  have python3
  as_given python3 -c 'import torch, transformers' || skip "there is no PyTorch or no transformers"
  local flags=(--device cuda --compile --input-len 32 --output-len 128)
  if $simulated; then flags=(--device cpu --input-len 4 --output-len 2); fi
  tacho info --json --device cpu --model-path meta-llama/Llama-3.2-1B --json-model-override-args "$(overrides)" |
    as_given python3 "$kit/torch_one_batch.py" "${flags[@]}" | tee -a "$results/results.jsonl"
}

# It comes late, since nvcc takes minutes of processor time for FlashInfer's attention. What it has compiled is kept for another run.
stage_flashinfer() {
  [ -n "${CUDA_HOME:-}" ] || have nvcc
  have python3
  python3 -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("flashinfer"))' || skip "there is no FlashInfer"
  local adapters=(norm activate attention) sizes=(--batch-size 1 32 --input-len 1024 --output-len 16) files=() name
  if $simulated; then adapters=(activate) sizes=(--input-len 4 --output-len 2 --rounds 5); fi # make test-cuda runs the others
  for name in "${adapters[@]}"; do files+=("$kit/flashinfer/$name.cu"); done
  tacho ab --device cuda --load-format dummy --model-path meta-llama/Llama-3.2-1B --json-model-override-args "$(overrides)" \
    --autotune off "${sizes[@]}" --b "${files[@]}" | tee "$results/flashinfer.txt"
}

# The CPU device, from one thread up to all.
stage_threads() {
  local threads=1 all sizes=(--input-len 512 --output-len 16)
  if $simulated; then sizes=(--input-len 4 --output-len 2 --keep-layers 1); fi
  all=$(tacho info --device cpu --json | grep -oP '"threads":\K[0-9]+') || return 1 # nproc knows of no quota
  while true; do
    tacho bench --device cpu --threads $threads --load-format dummy --model-path HuggingFaceTB/SmolLM2-135M \
      --batch-size 1 "${sizes[@]}" --result-filename "$results/threads.jsonl" || return 1
    ((threads < all)) || return 0
    threads=$((2 * threads < all ? 2 * threads : all))
  done
}

stage_nccl() {
  have_nccl
  NCCL_DEBUG=WARN tests -test.run TestCollectives
}

stage_parallel() {
  tacho info --device cuda --base-gpu-id 1 --skip-self-check >/dev/null || skip "there is no second GPU"
  have_nccl
  local status=0
  check models/llama --tp-size 2 || status=1
  check models/qwen3 --tp-size 2 --disable-cuda-graph || status=1
  sweep tp2 meta-llama/Llama-3.1-8B 1 128 64 --tp-size 2 || status=1
  sweep tp2 meta-llama/Llama-3.1-8B 8 1024 16 --tp-size 2 || status=1
  return $status
}
