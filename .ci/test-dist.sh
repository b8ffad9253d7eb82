#!/usr/bin/env bash
# Checks that the binaries of `go install` and `make dist` name their commit, and work away from the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
away=$(mktemp -d)
trap 'rm -rf "$away"' EXIT
commit=$(git rev-parse HEAD)

GOBIN=$away/installed go install -buildvcs=auto ./cmd/tacho # the default, unless GOFLAGS turns it off
tar -xzf "$(make --silent dist | tail -n 1)" -C "$away"

cd "$away"
for tacho in installed/tacho tacho-*/tacho; do
  "$tacho" --version | grep "commit $commit"
  "$tacho" op copy add plain --device cpu --output "$tacho.c"
  HF_HUB_OFFLINE=1 "$tacho" bench --model-path HuggingFaceTB/SmolLM2-135M --load-format dummy --input-len 8 \
    --json-model-override-args '{"num_hidden_layers": 1}' --device cpu --result-filename "$tacho.jsonl"
  "$tacho" op check add --device cpu --kernel-file "$tacho.c" | tail -n 1 | grep PASS
  "$tacho" report "$tacho.jsonl" --output "$tacho.html"
done
