# Start here: shorten a reasoning model's thinking on your own file, with LoRA on one 24 GB GPU.
model: Qwen/Qwen3-4B # a hub id or a folder
method: trim # cuts the model's own thinking where its answer is settled; or graph

data:
  train: problems.jsonl # your file: questions or chats, best with reference answers. A few thousand are a good start
  test: {source: problems.jsonl, sample: 500} # these are taken out of training. Of a small file, take a fifth
  # general: chats.jsonl # other traffic, with its replies, which is learnt as it is

# verifier: {name: judge, model: NAME@URL} # if the answers are free text

traces: {replace: true, samples: 4, max_tokens: 4096} # without `replace`, the thinking in your file is used

sft:
  lora: {rank: 16}
  micro_batch_size: 1
  max_tokens: 4096
  overlong: drop

grpo: # pays for short right answers. Remove it if your file has no references, or if SFT alone is enough
  lora: {rank: 16}
  steps: 100
  prompts_per_step: 2
  group_size: 4
  micro_batch_size: 1
  max_tokens: 4096

evaluate:
  max_tokens: 4096 # raise it if the base model is often cut off
  temperature: 0.6 # greedy thinking tends to loop
  # samples: 2 # if your file has no references, or every chance difference counts as a loss
  batch_size: 8
  controls: [no-thinking, concise] # cheaper ways, tried on the base model
