# wandb sweep launch/wandb-sweep.yaml, then CORPUS=... wandb agent SWEEP_ID
# Values arrive as key=value arguments, which every rank sees. Each cell gets a run folder of its own.
method: grid
parameters:
  lora.rank: {values: [16, 64, 128]}
  cpt.mix.mbpp: {values: [0.1, 0.3]}
command:
  - bash
  - -c
  - >-
    cell=$(echo "$*" | tr ' /' ',_'); project=$WANDB_PROJECT; unset WANDB_RUN_ID WANDB_SWEEP_ID;
    exec studyhall run "$CORPUS" --recipe cpt-code --out "checkpoints/wandb-sweep/$cell"
    --stages checkpoints/wandb-sweep/stages "wandb.project=$project" "$@"
  - studyhall
  - ${args_no_hyphens}
