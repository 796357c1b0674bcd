# StudyBench on https://github.com/stanfordnlp/dspy. Join it to a recipe: --recipe cpt-code+studybench-dspy
corpus:
  commit: 9cdb0aac28b2a04b064e40697ccd301872cf6a43
  include: [/dspy/, /tests/]
harness: {thinking: true}
eval:
  exam: studybench:dspy
  budgets: [direct, k5, k20, k20-forced]
  rollouts: 3
  anchor_tokens: 3000
