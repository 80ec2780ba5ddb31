model: HuggingFaceTB/SmolLM2-135M-Instruct
method: graph
data:
  train: problems.csv
  test: {source: generated, limit: 4} # put your own held-out file here
sft: {lora: true, learning_rate: 3e-4, batch_size: 2}
evaluate: {max_tokens: 64}
