# Shrinks another recipe's model, data and exam to a laptop's size: --recipe cpt-code+tiny cpt.max_steps=4 ...
model: HuggingFaceTB/SmolLM2-135M-Instruct
harness:
  context_tokens: 4096
  grep_matches: 8
  read_lines: 14
  output_chars: 1500
  sampling: {max_tokens: 32}
data:
  ast: {token_budget: 6000}
  mbpp: {problems: 32, max_tokens: 200, verify: false} # At temperature 1, this model passes almost no test.
  teacher: {pairs: 12, pairs_per_call: 1, context_chars: 1000, answer_tokens: 200}
retention: {prompts: 8, max_tokens: 48}
eval:
  questions: 6
  budgets: [direct, k5]
  rollouts: 1
  anchor_tokens: 30
  anchor_flops: 1e13
