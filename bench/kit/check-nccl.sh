#!/usr/bin/env bash
# usage: check-nccl.sh NCCL_HOME CUDA_HOME
#
# tacho declares for itself what it calls of NCCL. This compares that with the real header and library.
set -euo pipefail
api=$(dirname "$0")/../../kernels/cuda/internal/nccl/api.h
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

{
  echo '#include <stdio.h>'
  echo '#define SHOW(x) printf("%s = %zu\n", #x, (size_t)(x));'
  echo 'int main() {'
  grep -oP '\bnccl\w+(?= = )' "$api" | sed 's/.*/SHOW(&)/'
  grep -oP '\bnccl\w+(?=;)' "$api" | sed 's/.*/SHOW(sizeof(&)) SHOW(alignof(&))/'
  echo '}'
} >"$scratch/facts.cc"

# After the real header, a function that is declared otherwise does not compile.
${CXX:-c++} -include "$api" "$scratch/facts.cc" -o "$scratch/ours"
${CXX:-c++} -isystem "$2/include" -isystem "$2/targets/$(uname -m)-linux/include" -include "$1/include/nccl.h" \
  -include "$api" "$scratch/facts.cc" -o "$scratch/real"
"$scratch/ours" >"$scratch/ours.txt"
grep -q 'sizeof(ncclUniqueId)' "$scratch/ours.txt"
"$scratch/real" | diff "$scratch/ours.txt" - || { echo "$api differs from nccl.h" && exit 1; }

called=$(grep -oP '\bnccl\w+(?=\()' "$api" | sort -u)
missing=$(comm -23 <(echo "$called") <(nm -D --defined-only "$1/lib/libnccl.so.2" | awk '{ print $3 }' | sort -u))
[ -z "$missing" ] || { echo "$api declares what NCCL lacks: $missing" && exit 1; }
