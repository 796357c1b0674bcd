# StudyBench on https://github.com/openclaw/openclaw. Join it to a recipe: --recipe cpt-code+studybench-openclaw
corpus:
  commit: da228660306b55a9cce3b973946f3aacfc515848
  include: [/src/, /extensions/] # Where all of the exam's evidence lies.
harness: {thinking: true}
eval:
  exam: studybench:openclaw
  budgets: [direct, k5, k20, k20-forced]
  rollouts: 3
  anchor_tokens: 3000
