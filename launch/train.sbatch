#!/bin/bash
# sbatch --nodes 2 launch/train.sbatch launch/zero2.yaml CORPUS --recipe cpt-code --out SHARED_FOLDER
#SBATCH --job-name=studyhall
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --requeue
set -euo pipefail

export HEAD_NODE CONFIG=$1
HEAD_NODE=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
shift

srun --kill-on-bad-exit bash -c 'exec accelerate launch --config_file "$CONFIG" \
    --num_machines "$SLURM_NNODES" --machine_rank "$SLURM_NODEID" \
    --num_processes "$((SLURM_NNODES * SLURM_GPUS_ON_NODE))" \
    --main_process_ip "$HEAD_NODE" --main_process_port "$((20000 + SLURM_JOB_ID % 10000))" \
    -m studyhall.launch train "$@"' studyhall "$@"
