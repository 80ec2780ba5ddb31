"""How near a model in int8 is to itself in float32, and how much faster it writes.

PROBLEMS is a file with worked solutions. Usage: python benchmarks/int8_agreement.py MODEL PROBLEMS
"""

import sys
import time

import torch

import thinkshape as ts
from thinkshape.models.checkpoint import Checkpoint
from thinkshape.models.generation import Job, write
from thinkshape.models.local import load_to_generate

TEXTS, ROWS, STEPS = 8, (1, 24), 10

name, file = sys.argv[1:]
checkpoint = Checkpoint(name, "float32")
problems = ts.load_problems(file, limit=TEXTS)
texts = [torch.tensor([checkpoint.chat.encode(f"{each.question}\n{each.trace}")]) for each in problems]
models = {"float32": load_to_generate(checkpoint), "int8": load_to_generate(Checkpoint(name, "int8"))}

with torch.inference_mode():
    exact, rounded = (
        torch.cat([model(text).logits[0].float().log_softmax(-1) for text in texts])
        for model in models.values()
    )
divergence = (exact.exp() * (exact - rounded)).sum(-1).mean()
agreement = (exact.argmax(-1) == rounded.argmax(-1)).float().mean()
print(f"{len(exact):,} tokens: the same likeliest token at {agreement:.1%}, KL divergence {divergence:.4f}")

for rows in ROWS:
    jobs, speeds = [Job([100 + row], STEPS, 0, 0) for row in range(rows)], []
    for model in models.values():
        start = time.perf_counter()
        written = sum(map(len, write(model, jobs, ())))
        speeds.append(written / (time.perf_counter() - start))
    print(
        f"{rows} at a time: {speeds[0]:.1f} and {speeds[1]:.1f} tokens a second, {speeds[1] / speeds[0]:.1f}x"
    )
