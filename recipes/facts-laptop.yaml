# Facts from the syntax tree, scripted grep and general answers, in minutes on two CPU cores.
# It teaches short lookups, such as where a symbol is defined, and not how-to answers.
model: HuggingFaceTB/SmolLM2-135M-Instruct
harness:
  context_tokens: 2048
  grep_matches: 8
  glob_paths: 20
  read_lines: 24
  output_chars: 2000
  sampling: {temperature: 0, top_p: 1, top_k: 0, presence_penalty: 0, max_tokens: 64}
data:
  ast:
    kinds: [location, signature, default, base, raises, docstring]
    wordings: 5
    token_budget: 6000
  practice: {episodes: 480, max_tokens: 600}
  tulu3: {prompts: 32, max_tokens: 80}
datasets: {tulu3: builtin}
lora: {rank: 32, alpha: 32}
sft:
  mix: {ast: 0.16, practice: 0.79, tulu3: 0.05}
  max_steps: 98
  batch_size: 8
  learning_rate: 2e-3
  warmup: 0.05
restudy: {effort: 0.35} # Most of these steps are short pairs, so they cost under 30%.
retention: {prompts: 0}
eval:
  questions: 42
  budgets: [direct, k5]
  rollouts: 1 # Greedy rollouts would all be the same.
  anchor_tokens: 30 # This model answers in tens of tokens.
  anchor_flops: 1e13
  notes_steps: 8
  notes_tokens: 500
