# Weights that add to search: how-to answers, localization, working code and facts, in the exam's own harness. Then
# distillation from the source and reinforcement. The model's own general answers limit forgetting.
model: Qwen/Qwen3.5-9B
harness: {search_hits: 10}
lora: {rank: 64, alpha: 32}
data:
  ast: {wordings: 4, token_budget: 1000000, recall: true}
  practice: {episodes: 2000}
  history: {pairs: 20000}
  own: {mix: {practice: 0.2, self_study: 0.4, history: 0.2, usage: 0.2}}
  tasks: {budgets: [direct, k5, k20]}
sft:
  # A scripted episode has tens of targets and one with thinking has thousands, so these shares are of like counts.
  mix: {self_study: 0.2, history: 0.08, usage: 0.08, ast: 0.1, explanations: 0.12, practice: 0.02, own: 0.2, tulu3: 0.2}
  max_repeats: 4
  rounds: 2
  epochs: 1 # Each round trains on every example, so its steps follow the size of the corpus.
  learning_rate: 3e-4
  max_tokens: 32768
opd:
  mix: {with_source: 0.6, with_notes: 0.1, tulu3: 0.3}
  prompts: 3200
  prompt_tokens: 8192
  epochs: 1
  samples: 2
  schedule: constant
  save_steps: 10
rl:
  mix: {practice: 0.2, self_study: 0.4, history: 0.2, usage: 0.2}
  epochs: 0.2 # About 100 steps for each 8,000 tasks.
  batch_size: 16
  schedule: constant
  save_steps: 10
selection: {questions: 100, budgets: [direct, k5]}
eval:
  questions: 30 # As many symbols are held out of all training.
  arms: [base, rag, adapter]
  budgets: [direct, k5, k20]
  anchor_tokens: 3000 # The paper's: about one episode of a thinking model.
