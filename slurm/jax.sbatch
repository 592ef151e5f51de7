#!/bin/bash
# One JAX run on several nodes, with one process for all the GPUs of a node. See docs/slurm.md.
#
#   sbatch [sbatch options] slurm/jax.sbatch [flags of `algoeff run`]
#
# Options on sbatch's command line replace those below.
#
#SBATCH --job-name=algoeff-jax
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

framework=jax

# Slurm runs a copy of this file from its spool folder, so the two scripts cannot share the rest.
set -u
restarts=${SLURM_RESTART_COUNT:-0}
# Ends a job that never gets anywhere, such as one whose time limit is shorter than the warning.
max_restarts=100

if [[ -z ${SLURM_JOB_ID:-} ]]; then
  echo "error: This is a batch script. Submit it: sbatch $0 [flags]" >&2
  exit 2
fi
for flag in "$@"; do
  if [[ $flag =~ ^--?append_timestamp(=([tT].*|1))?$ ]]; then
    echo "error: With $flag a requeued job could not find its results." \
      "Drop it, and put the date in --experiment_name." >&2
    exit 2
  fi
done

# The last value of a flag counts, so these also override a --flagfile.
flags=("$@" "--framework=$framework" --noappend_timestamp)
if ((restarts > 0)); then
  flags+=(--resume_last_run --nooverwrite)
fi

# The tasks get their signals from Slurm. This shell only has to outlive them while they save.
trap : TERM USR1

# Not torchrun: it dies of SIGUSR1, and turns every exit status into 1.
# Once a task has ended, the others get --wait seconds before they are killed. Killing them at once
# would cut off their last messages, and srun would report that signal in place of the run's status.
# Some releases of srun do not inherit --cpus-per-task.
srun --wait="${SLURM_WAIT:-30}" --kill-on-bad-exit=0 --export=ALL \
  --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
  python -m algorithmic_efficiency run "${flags[@]}"
status=$?

# Slurm takes a job that ends on a warning for finished. 138 is SIGUSR1, and 143 is SIGTERM.
was_warned() {
  ((status == 138 || status == 143)) || return
  local job
  job=$(scontrol show job "$SLURM_JOB_ID")
  # In any other state the job has been cancelled, or requeued already.
  [[ $job == *JobState=RUNNING* ]] && [[ $status == 138 || $job == *PreemptTime=[0-9]* ]]
}

if was_warned; then
  if ((restarts < max_restarts)); then
    echo "Requeueing job $SLURM_JOB_ID, which will resume by itself." >&2
    scontrol requeue "$SLURM_JOB_ID"
  else
    echo "Not requeued after $restarts restarts. Submit it again with --resume_last_run." >&2
  fi
fi
exit "$status"
