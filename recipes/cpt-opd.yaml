# CPT(code), then on-policy distillation from the base model, to win back general behaviour.
extends: cpt-code
opd:
  mix: {tulu3: 0.7, openthoughts: 0.294, mbpp: 0.006} # MBPP has only 374 training problems.
  prompts: 60000
  batch_size: 64
  samples: 4
  max_tokens: 4096
  learning_rate: 1e-4
  schedule: constant
  save_steps: 10
