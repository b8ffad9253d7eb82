#!/usr/bin/env bash
# usage: table.sh RESULTS_DIR COMMAND
#
# Prints the kit's table. COMMAND, followed by stages, is how to run those that are left.
set -euo pipefail
cd "$1"

# stages PROGRAM runs an awk program on each stage's name, result and seconds. A stage's last line counts.
stages() { awk '!($1 in last) { order[n++] = $1 } { last[$1] = $0 } END { for (i = 0; i < n; i++) print last[order[i]] }' stages.txt | awk "$1"; }

# rows FILE PROGRAM runs an awk program, with each row's keys in v. A row that is still being written is left out.
rows() { awk -F '(, |: )"?' '!/}$/ { next } { split("", v); gsub(/[{}"]/, ""); for (i = 1; i < NF; i++) if (!($i in v)) v[$i] = $(i + 1) }'"$2" "$1"; }

# figures prints the main keys of each result row, and the target for an H100 SXM by its model, run and batch.
# A target in ms is for the pipelined step.
figures() {
  rows "$1" 'BEGIN {
      target["meta-llama/Llama-3.2-1B default 1"] = "0.95 ms"
      target["Qwen/Qwen3-8B default 1"] = "5.3 ms"
      target["Qwen/Qwen3-8B default 8"] = "5.6 ms"
      target["Qwen/Qwen3-8B default 32"] = "7.9 ms"
      target["Qwen/Qwen3-8B default 64"] = "10.0 ms"
      target["meta-llama/Llama-3.1-8B default 8"] = "47000 token/s"
      target["Qwen/Qwen3-30B-A3B default 1"] = "2.6 ms"
      target["Qwen/Qwen3-8B fp8 1"] = "3.3 ms"
      target["Qwen/Qwen3-8B fp8 8"] = target["Qwen/Qwen3-8B cublaslt_fp8 8"] = "70000 token/s"
      printf "%-24s %-12s %5s %5s %15s %10s %12s  %-13s  %s\n", "model", "run", "batch", "input", "prefill token/s", "decode ms", "pipelined ms", "H100 target", "device" }
    { printf "%-24s %-12s %5d %5d %15.0f %10s %12s  %-13s  %s\n", v["model"], v["run_name"], v["batch_size"], v["input_len"], v["prefill_throughput"],
        ms("median_decode_latency"), ms("median_pipelined_decode_latency"),
        target[v["model"] " " v["run_name"] " " v["batch_size"]], v["device_name"] ? v["device_name"] : v["device"] }
    function ms(key) { return key in v ? sprintf("%.3f", 1000 * v[key]) : "-" }'
}

# targets prints those that are no row of bench, from the lines of Go's benchmark format. An op has the mean of its samples.
targets() {
  awk 'function show(what, value, unit, target) { printf "%-46s %8.2f %s, and the H100 target is %s\n", what ":", value, unit, target }
    /^BenchmarkSampledOverGreedy.*times/ { show("Llama-3.2-1B with top-k and top-p, over greedy", $5, "times", "1.04") }
    /^BenchmarkRaggedOverEqualLengths.*times/ { show("one of 32k among 31 of 1k, over equal lengths", $5, "times", "1.15") }
    /^BenchmarkAttnPrefill.*cache=warm/ { tflops += $7; samples++ }
    /^Benchmark(Norm|Matmul).*cache=cold/ { ns[$1] += $3; count[$1]++ }
    END {
      if (samples) show("causal attention of size 128 at 8k", tflops / samples, "TFLOP/s", "600")
      for (op in ns) { layer += ns[op] / count[op]; ops++ }
      if (ops == 4) show("Qwen3-8B FP8, a layer of products at batch 256", layer / 1000, "µs", "120") }' "$1"
}

served() {
  rows "$1" '{ printf "server, %-10s at batch %2d: %8.1f ms to the last first token, then %.0f token/s\n",
    v["run_name"], v["batch_size"], 1000 * v["last_ttft"], v["output_throughput"] }'
}

threads() {
  rows "$1" '{ printf "CPU, %3d threads: prefill %7.0f token/s, %3.0f%% of the limit; decode %7.3f ms, %3.0f%%\n", v["threads"], v["prefill_throughput"],
    100 * v["prefill_floor"] / v["prefill_latency"], 1000 * v["median_decode_latency"], 100 * v["decode_floor"] / v["median_decode_latency"] }'
}

# ceilings prints those of each result row.
ceilings() {
  sed -nE 's/.*"dtype": "([a-z0-9]+)".*"ceilings": \{"flop_per_s": ([^,]+), "gb_per_s": ([^}]+)\}.*/\1 \2 \3/p' "$1" |
    awk '{ printf "ceilings for %-9s %8.1f GB/s read, %8.3f TFLOP/s\n", $1 ":", $3, $2 / 1e12 }'
}

stages 'BEGIN { format = "%-12s %-8s %s\n"; printf format, "stage", "result", "seconds" } { printf format, $1, $2, $3 }'
if [ -s ceilings.jsonl ]; then ceilings ceilings.jsonl; fi
if [ -s results.jsonl ]; then figures results.jsonl; fi
if [ -s targets.txt ]; then targets targets.txt; fi
if [ -s server.jsonl ]; then served server.jsonl; fi
if [ -s threads.jsonl ]; then threads threads.jsonl; fi
if [ -e simulated ]; then echo "This ran on the simulator: no figure above is a GPU's."; fi
left=$(stages '$2 == "CUT" || $2 == "LEFT" { printf " %s", $1 }')
if [ -n "$left" ]; then printf 'To run the stages that are left:\n%s%s\n' "$2" "$left"; fi
