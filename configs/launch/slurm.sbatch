#!/usr/bin/env bash
# sbatch --nodes=N --gpus-per-node=G slurm.sbatch LAUNCH_FILE RANKS_PER_NODE evolve CONFIG [--out RUN]
# Submit it with weightloop's environment active, from a folder that every node shares.
#SBATCH --job-name=weightloop
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --signal=TERM@120
set -euo pipefail

export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=110  # The time to save in, after that signal.
launch_file=$1 ranks=$2
shift 2
# This script runs on the first node, so a port that is free here is free where it is needed.
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
port=$(python -c 'import socket; s = socket.socket(); s.bind(("", 0)); print(s.getsockname()[1])')

# shellcheck disable=SC2016  # Each node fills in its own SLURM_NODEID.
srun --kill-on-bad-exit bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' launch \
  --config_file "$launch_file" --num_machines "$SLURM_NNODES" --num_processes "$((SLURM_NNODES * ranks))" \
  --main_process_ip "$head" --main_process_port "$port" -m weightloop.trainer "$@"
