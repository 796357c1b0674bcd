# Scripted practice on a JSONL of papers, sized for minutes on two CPU cores. Name an exam in eval.exam.
extends: facts-laptop
harness:
  abstract_chars: 0 # Twenty titles fill a quarter of the context.
  output_chars: 3000
  sampling: {max_tokens: 200}
data:
  practice: {episodes: 200, max_tokens: 1000}
sft:
  mix: {ast: 0, practice: 1, tulu3: 0}
  max_steps: 40
  batch_size: 2
eval:
  budgets: [k20]
  arms: [base, bm25, adapter]
  anchor_tokens: 200
