"""A real llama.cpp server on loopback, with a real model that is converted here to its file format."""

import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from support import require

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 2048
FOLDER = Path(__file__).parents[1] / ".llama"
START_SECONDS = 120
# Like R1's, it opens the thinking itself. Like Qwen3's, it has a switch and closes a last turn's thinking.
THINKING_TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}"
    "{% if m.reasoning_content %}{{ '<think>\n' + m.reasoning_content + '\n</think>\n' }}{% endif %}"
    "{{ m.content + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n<think>\n' }}"
    "{% if enable_thinking is false %}{{ '\n</think>\n' }}{% endif %}{% endif %}"
)


def find_program():
    return shutil.which("llama-server") or shutil.which("llama-server", path=FOLDER / "env" / "bin")


@contextmanager
def serving(log_folder, *options, model=None):
    """Gives the URL. The server has two slots of CONTEXT tokens each."""
    program = find_program()
    require(program, "needs llama-server: put it on PATH, or install micromamba and run `make llama-server`")
    command = [program, "--model", model or model_file(), "--ctx-size", 2 * CONTEXT]
    command += ["--parallel", 2, "--threads", 1]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command += ["--host", "127.0.0.1", "--port", port, "--no-warmup", *options]
    log = log_folder / f"llama-{port}.log"
    with log.open("w") as output, subprocess.Popen(map(str, command), stdout=output, stderr=output) as server:
        try:
            _wait_for(server, f"http://127.0.0.1:{port}/health", log)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def _wait_for(server, health, log):
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), without_proxy.open(health, timeout=5):
            return
        time.sleep(0.1)
    raise RuntimeError(f"llama-server did not start:\n{log.read_text(errors='replace')[-3000:]}")


def model_file():
    path = FOLDER / "SmolLM2-135M-Instruct.gguf"
    if not path.exists():
        from huggingface_hub import snapshot_download

        source = snapshot_download(MODEL, allow_patterns=["config.json", "tokenizer*", "model.safetensors"])
        FOLDER.mkdir(exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}.part")
        write_gguf(Path(source), unfinished)
        unfinished.replace(path)
    return path


def write_gguf(source, path, precision="Q8_0"):
    import gguf
    from safetensors.torch import load_file

    config = json.loads((source / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])

    tokenizer = json.loads((source / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if i in special else kinds.NORMAL for i in range(len(vocabulary))])
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer, quiet=True)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(source / "model.safetensors").items():
        weights = tensor.float().numpy()
        if count := heads.get(name.split(".")[-2]):
            # transformers rotates the two halves of a head against each other; llama.cpp rotates neighbours.
            weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        kind = gguf.GGMLQuantizationType[precision if weights.ndim == 2 else "F32"]
        writer.add_tensor(names.get_name(name, [".weight"]), gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
