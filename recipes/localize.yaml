# Issue localization at full size: recall from commits, demonstrations with search, the model's own correct episodes,
# then reinforcement on the first file named. A teacher and sandbox.python add data, and neither is required.
model: Qwen/Qwen3.5-9B
harness: {search_hits: 10}
lora: {rank: 64, alpha: 32}
data:
  history: {pairs: 4000, episodes: 2000}
  own: {mix: {practice: 0, history: 1}}
  tasks: {budgets: [k5, k20]}
cpt:
  mix: {commits: 0.8, tulu3: 0.2}
  epochs: 2
  batch_size: 64
  learning_rate: 3e-4
sft:
  # A scripted episode has tens of targets and one with thinking has thousands.
  mix: {history: 0.3, own: 0.5, tulu3: 0.2}
  rounds: 2
  learning_rate: 2e-4
  max_tokens: 32768
rl:
  mix: {practice: 0, history: 1}
  epochs: 0.2 # At most 100 steps, on a corpus that yields all 8,000 tasks.
  batch_size: 16
  schedule: constant
  save_steps: 10
eval:
  questions: 0
  budgets: [direct, k5, k20]
  arms: [base, bm25, adapter]
  anchor_tokens: 3000
