#!/bin/bash
# sbatch --array 0-5 launch/sweep.sbatch CORPUS --recipe cpt-code lora.rank=16,64,128 cpt.mix.mbpp=0.1,0.3
# `studyhall sweep --dry-run` numbers the cells. Each task redraws the table from the cells finished so far.
#SBATCH --job-name=studyhall-sweep
#SBATCH --gpus=1
#SBATCH --requeue
exec studyhall sweep --cell "$SLURM_ARRAY_TASK_ID" "$@"
