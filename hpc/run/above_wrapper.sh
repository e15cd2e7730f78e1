#!/bin/bash
# Runs a job's Python when the site profile's `python` is a wrapper, such as a container, and relays
# to it what a wrapper may keep out. hpc/jobs/relay.py describes the files that the two share.
#
# Usage: above_wrapper.sh LAUNCH_FOLDER PYTHON MODULE ARGUMENT...
relay=$1/${SLURM_ARRAY_TASK_ID:-job}.relay python=$2
shift 2
rm -rf "$relay"
mkdir -m 700 "$relay" || exit

# Slurm may signal only a step's top process. A wrapper would die of that, and not pass it on.
trap 'touch "$relay/SIGTERM"' TERM
trap 'touch "$relay/SIGUSR2"' USR2

for name in $(compgen -e); do
  case $name in
  SLURM* | SBATCH_* | SRUN_* | SUBMITIT_* | PMI* | GROKFSS_* | CUDA_VISIBLE_DEVICES | \
    GPU_DEVICE_ORDINAL | *_CACHE_DIR | *_NUM_THREADS)
    printf '%s=%s\0' "$name" "${!name}"
    ;;
  esac
done >"$relay/environment"

(
  trap '' USR2 TERM
  exec "$python" -u "${0%/*}/inside_wrapper.py" "$relay" "$@"
) &
child=$!
while kill -0 $child 2>/dev/null; do
  for request in "$relay"/*.request; do
    stem=${request%.request}
    [[ -e $request ]] && mv "$request" "$stem.taken" || continue
    (
      trap '' USR2 TERM # A requeue ends this very job.
      xargs -0 env <"$stem.taken" >"$stem.out" 2>"$stem.err"
      echo $? >"$stem.tmp" && mv "$stem.tmp" "$stem.status"
    ) &
  done
  sleep 0.1
done
wait $child
