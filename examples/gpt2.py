"""Generates text with GPT-2 in plain JAX, once on XLA and once on Fusewright. The two differ only in which jit is used.

It needs `pip install jax huggingface_hub safetensors 'tokenizers>=1'`, and downloads 350 MB the first time.
"""

import argparse
import json
import sys
import time
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import fusewright as fw

MODEL = "distilbert/distilgpt2"
FILES = ("config.json", "tokenizer.json", "model.safetensors")


def load():
    config, tokenizer, weights = (hf_hub_download(MODEL, name) for name in FILES)
    weights = {name.removeprefix("transformer."): array for name, array in load_file(weights).items()}
    return json.loads(Path(config).read_text()), Tokenizer.from_file(tokenizer).compile(), jax.device_put(weights)


def layer_norm(weights, name, x):
    centred = x - x.mean(-1, keepdims=True)
    scaled = centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
    return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def dense(weights, name, x):
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def attend(weights, name, x, keys, values, start):
    """The cache's arrays are [head, position, feature], and `x` holds the positions from `start` on."""
    heads, room, size = keys.shape
    q, k, v = dense(weights, f"{name}.c_attn", x).reshape(len(x), 3, heads, size).transpose(1, 2, 0, 3)
    keys = jax.lax.dynamic_update_slice_in_dim(keys, k, start, axis=1)
    values = jax.lax.dynamic_update_slice_in_dim(values, v, start, axis=1)
    is_past = jnp.arange(room) <= start + jnp.arange(len(x))[:, None]
    scores = jnp.where(is_past, jnp.einsum("hqf,hkf->hqk", q, keys) / size**0.5, -jnp.inf)
    mixed = jnp.einsum("hqk,hkf->qhf", jax.nn.softmax(scores), values).reshape(x.shape)
    return dense(weights, f"{name}.c_proj", mixed), (keys, values)


def step(weights, cache, tokens, start):
    """Reads some tokens into the cache, and gives the likeliest next one."""
    x = weights["wte.weight"][tokens] + jax.lax.dynamic_slice_in_dim(weights["wpe.weight"], start, len(tokens))
    updated = []
    for number, (keys, values) in enumerate(cache):
        layer = f"h.{number}"
        attended, pair = attend(weights, f"{layer}.attn", layer_norm(weights, f"{layer}.ln_1", x), keys, values, start)
        updated.append(pair)
        x += attended
        hidden = dense(weights, f"{layer}.mlp.c_fc", layer_norm(weights, f"{layer}.ln_2", x))
        x += dense(weights, f"{layer}.mlp.c_proj", jax.nn.gelu(hidden))
    logits = weights["wte.weight"] @ layer_norm(weights, "ln_f", x[-1])
    return updated, logits.argmax(keepdims=True)


def generate(step, config, weights, prompt, count):
    heads = config["n_head"]
    shape = (heads, len(prompt) + count, config["n_embd"] // heads)
    cache = [(jnp.zeros(shape), jnp.zeros(shape)) for _ in range(config["n_layer"])]
    tokens, unread = list(prompt), np.int32(prompt)
    for _ in range(count):
        cache, unread = step(weights, cache, unread, len(tokens) - len(unread))
        tokens += unread.tolist()
    return tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="The history of the telescope begins in 1608, when")
    parser.add_argument("--tokens", type=int, default=48, help="how many to generate")
    parser.add_argument("--rounds", type=int, default=3, help="the two take turns, and each keeps its best time")
    options = parser.parse_args()
    config, tokenizer, weights = load()
    prompt = tokenizer.encode(options.prompt).ids
    if not prompt or min(options.tokens, options.rounds) < 1 or len(prompt) + options.tokens > config["n_positions"]:
        parser.error(f"it takes a prompt, a round, and from 1 to {config['n_positions'] - len(prompt)} tokens")

    run = partial(generate, config=config, weights=weights, prompt=prompt, count=options.tokens)
    steps = {"XLA": jax.jit(step, donate_argnames="cache"), "Fusewright": fw.jit(step, donate_argnames="cache")}
    theirs, ours = map(run, steps.values())  # this compiles, and is not timed
    print(tokenizer.decode(ours), end="\n\n")
    if ours != theirs:
        sys.exit(f"XLA's tokens differ:\n{tokenizer.decode(theirs)}")
    speeds = dict.fromkeys(steps, 0.0)
    for _ in range(options.rounds):
        for name, compiled in steps.items():
            start = time.perf_counter()
            run(compiled)
            speeds[name] = max(speeds[name], options.tokens / (time.perf_counter() - start))
    for name, speed in speeds.items():
        print(f"{name:10} {speed:6.1f} tokens a second")
    print(f"The tokens are the same, and Fusewright has {speeds['Fusewright'] / speeds['XLA']:.2f} times XLA's speed.")


if __name__ == "__main__":
    main()
