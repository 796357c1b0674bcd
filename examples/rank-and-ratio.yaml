# A sweep of the LoRA rank against the ratio of closed-book pairs to search episodes. From the repository's root:
#   studyhall sweep CORPUS --recipe examples/rank-and-ratio.yaml lora.rank=8,32 sft.mix.ast:sft.mix.practice=1:4,1:1
extends: facts-laptop
sft:
  mix: {tulu3: 0}
  max_steps: 48
eval:
  questions: 24
