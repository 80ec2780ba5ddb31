# GoT-R1's ablation (Li et al., Table 3): seven rows on Qwen3-4B, which share their stages.
# docs/papers.md says which values are the paper's and which are our reading.
model: Qwen/Qwen3-4B
method: {name: graph, reward: paper}
seed: 0
hardware: {processes: all, strategy: zero3}

data: # for local copies: --set data.folder=DIR
  train: [gsm8k, math] # their training splits, about 15,000 problems
  test: gsm8k

traces: {model: base, replace: true, max_tokens: 8192} # the model's own right traces

# The paper's teachers are DeepSeek-V3.2 for nodes and GPT-5.1 for edges, through their APIs. To use servers:
# --set teacher=NAME@URL --set teacher.edges=NAME@URL
teacher: Qwen/Qwen3-32B

sft:
  epochs: 1
  batch_size: 128
  micro_batch_size: 1
  learning_rate: 2e-5
  schedule: cosine
  warmup: 0.05
  max_tokens: 8192
  overlong: drop
  own_prompt_share: 0

grpo:
  steps: 165
  prompts_per_step: 128
  group_size: 5
  micro_batch_size: 1
  learning_rate: 1e-6
  schedule: cosine
  beta: 0.04
  max_tokens: 8192
  engine: {activation_checkpointing: true}

evaluate:
  max_tokens: 8192
  temperature: 0

variants: # the rows for the base model and for SFT alone are those of `full`
  full: {}
  task-reward: {method.weights: {graph: 0, length: 0}}
  graph-reward: {method.weights: {length: 0}}
  no-sft: {sft: null}
  prose: {method: {name: plain, reward: paper}, teacher: rules} # SFT on the traces as they are, then the task reward
