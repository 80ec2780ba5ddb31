# Teach a 135M model to think in graphs, on generated problems. It needs no GPU.
model: HuggingFaceTB/SmolLM2-135M-Instruct # a hub id or a folder
method:
  name: graph # graph, plain, or your_file.py:YourClass
  reward: guarded # or paper
seed: 0
precision: native # bfloat16 where the CPU or GPU has it, and else float32

data: # each source is a file, a hub id or "generated"
  train: {source: generated, limit: 330} # with worked solutions, for SFT
  grpo: {source: generated, limit: 200, seed: 1} # only the answers are needed
  general: everyday # a few built-in chats, so that the model still answers other questions
  test: {source: generated, limit: 100}

teacher: rules # reads the arithmetic in each solution

# Leave out a stage to skip it.
sft:
  lora: {rank: 16, last_layers: 20} # without this line, all parameters are trained
  learning_rate: 9e-4
  schedule: linear
  batch_size: 2
  own_prompt_share: 0.4 # of the examples are asked without our instructions
  micro_batch_size: 2 # examples in one pass
  engine: {} # any other setting of TRL's SFTConfig

grpo: # a taste only: it takes many more steps to change a model
  lora: {rank: 16, last_layers: 20}
  steps: 2
  prompts_per_step: 3
  group_size: 4
  micro_batch_size: 2
  learning_rate: 3e-5
  schedule: constant
  max_tokens: 128

evaluate:
  max_tokens: 128
  batch_size: 40
  # controls: [terse-draft, majority-vote] # cheaper ways, tried on the base model

attention: {} # maps for the report
