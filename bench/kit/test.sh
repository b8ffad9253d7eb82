#!/usr/bin/env bash
# Runs the built kit on the simulator, from a copy away from the checkout, so that no time on a GPU goes to a typo.
set -euo pipefail
build=$(cd "$(dirname "$0")/../../build" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

size=$(du -sm --apparent-size "$build/gpu-kit" | cut -f 1)
[ "$size" -lt 40 ] || { echo "the kit takes $size MiB, and must stay under 40" && exit 1; }
cp -r "$build/gpu-kit" "$scratch/the kit"

# The real compute-sanitizer needs a GPU. This one takes the same options and just runs the program.
mkdir "$scratch/bin"
cat >"$scratch/bin/compute-sanitizer" <<'END'
#!/usr/bin/env bash
[[ "$1 $2 $3 $4" =~ ^--tool\ (mem|race|sync|init)check\ --error-exitcode\ 1$ ]] && exec "${@:5}"
END
chmod +x "$scratch/bin/compute-sanitizer"
export PATH=$scratch/bin:$PATH LD_LIBRARY_PATH=$build/sim XDG_CACHE_HOME=$scratch/cache

"$scratch/the kit/run.sh" "$scratch/out" || { tail -n 100 "$scratch/out/log.txt" && exit 1; }
grep -q '^files  *PASS' "$scratch/out/summary.txt"
[ "$(grep -c '^ceilings for .*float.* [0-9.]*[1-9][0-9.]* GB/s' "$scratch/out/summary.txt")" = 3 ]
[ "$(grep -c '^server, .* [1-9][0-9]* token/s' "$scratch/out/summary.txt")" = 2 ]
grep -q '^nccl  *PASS' "$scratch/out/summary.txt"
grep -q '^parallel  *SKIPPED' "$scratch/out/summary.txt"

TACHO_SIM_DEVICES=2 "$scratch/the kit/run.sh" "$scratch/two" nccl parallel || { tail -n 100 "$scratch/two/log.txt" && exit 1; }
[ "$(grep -c PASS "$scratch/two/summary.txt")" = 2 ]

# A stage that fails is reported, and the next one still runs.
if TACHO_SIM_ARCH=75 "$scratch/the kit/run.sh" "$scratch/old" driver fixtures >/dev/null; then
  echo "the kit passed on a GPU that is not supported" && exit 1
fi
[ "$(grep -c FAIL "$scratch/old/summary.txt")" = 2 ]
