# The paper's CPT(code), with as many computed tokens as practice.yaml.
extends: practice.yaml
sft: null
data:
  mbpp: {problems: 64, max_tokens: 200, verify: false} # This model passes almost no test.
cpt:
  mix: {code: 0.9, mbpp: 0.1}
  max_tokens: 512
  batch_size: 4
  max_steps: 110
  learning_rate: 1e-3
