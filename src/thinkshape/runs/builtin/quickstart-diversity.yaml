# Teach a 135M model to try a second route and to tag its answers. It needs no GPU.
model: HuggingFaceTB/SmolLM2-135M-Instruct # a hub id or a folder
method:
  name: diversity
  reward: guarded # or paper; `weights` and `caps` change either
seed: 0

data: # each source is a file, a hub id or "generated"
  train: {source: generated, config: diverse, limit: 240} # traces with a second route or a corrected slip
  grpo: {source: generated, limit: 200, seed: 1} # only the answers are needed
  test: {source: generated, limit: 60}
  # validation: 0.1 # holds out a tenth of the training problems, and keeps each stage's best checkpoint

teacher: rules # or a model: a hub id, a folder, or a server's URL

# Leave out a stage to skip it.
sft:
  own_prompt_share: 0 # as measured
  lora: {rank: 16, last_layers: 20} # without this line, all parameters are trained
  learning_rate: 1.5e-3
  schedule: linear
  batch_size: 4

# filter: {min: 0.2, max: 0.8} # gives GRPO only the problems that the model sometimes solves

grpo: # a taste only: it takes many more steps to change a model
  lora: {rank: 16, last_layers: 20}
  steps: 1
  prompts_per_step: 3
  group_size: 4
  learning_rate: 3e-5
  schedule: constant
  beta: 0.001
  max_tokens: 192

evaluate:
  max_tokens: 192
  batch_size: 60
  decodings: [standard] # add initial-truncation or repetition-elimination
  # controls: [terse-draft, majority-vote] # cheaper ways, tried on the base model

attention: {} # maps for the report
