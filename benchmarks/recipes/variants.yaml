# Changes to variant.yaml, each trained on the first corpus. {reference} is the run folder of seed-0.
seeds:
  seed-0: seed=0
  seed-1: seed=1
  seed-2: seed=2
360m:
  360m: model=HuggingFaceTB/SmolLM2-360M-Instruct sft.learning_rate=1.5e-3
ablations:
  # What `laptop` has is taken out.
  no-pairs: sft.mix.ast=0
  no-episodes: sft.mix.practice=0
  no-general-answers: sft.mix.tulu3=0
  # What it lacks is added after its last step, and must beat more of the same.
  more-steps: lora.start_from={reference} sft.max_steps=16 sft.learning_rate=5e-4
  explanations: >
    lora.start_from={reference} sft.max_steps=16 sft.learning_rate=5e-4 sft.mix.explanations=0.3
    data.explanations.count=32 data.explanations.context_chars=1200 data.explanations.max_tokens=160
  own-episodes: >
    lora.start_from={reference} sft.max_steps=16 sft.learning_rate=5e-4 sft.mix.own=0.5 data.own.tasks=32
  distillation: >
    opd.mix.with_source=1 opd.max_steps=6 opd.batch_size=8 opd.samples=2 opd.max_tokens=24 opd.prompts=48
    data.explanations.context_chars=1200
  rl: rl.max_steps=6 rl.batch_size=6 rl.samples=4 rl.max_tokens=64 rl.learning_rate=1e-4
  selection: selection.questions=30 selection.snapshots=2
