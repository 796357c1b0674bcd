# The paper's SFT and OPD, with as many computed tokens as practice.yaml. The pairs are those that it teaches too.
extends: practice.yaml
sft:
  mix: {ast: 1, practice: 0, tulu3: 0}
  batch_size: 16
  max_steps: 400
opd:
  mix: {tulu3: 0.8, mbpp: 0.2}
  prompts: 200
  batch_size: 8
  samples: 2
  max_tokens: 40
  max_steps: 20
  learning_rate: 5e-4
