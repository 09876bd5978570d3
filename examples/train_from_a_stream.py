"""A training loop that is one long-running program.

A thread makes batches and sends them in by infeed. The program keeps the weights, and sends each loss out by outfeed.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import fusewright as fw

STEPS, BATCH, INPUTS, HIDDEN, RATE = 2000, 64, 8, 32, 0.05
SHOWN_EVERY = 200


def training_program() -> fw.Module:
    b = fw.Builder("train")

    def total(x, *axes):
        return b.reduce(x, 0, dimensions=axes, to_apply=b.add)

    def step(state):
        count, (w1, bias, w2) = state
        x, y = b.infeed(f"(f32[{BATCH},{INPUTS}], f32[{BATCH},1])")
        hidden = b.tanh(x @ w1 + bias)
        error = hidden @ w2 - y
        b.outfeed(total(error * error, 0, 1) / BATCH)

        d_output = error * (2 / BATCH)
        d_hidden = (d_output @ w2.T) * (1 - hidden * hidden)
        gradients = x.T @ d_hidden, total(d_hidden, 0), hidden.T @ d_output
        return count + 1, [weight - RATE * gradient for weight, gradient in zip((w1, bias, w2), gradients)]

    weights = b.parameter(f"(f32[{INPUTS},{HIDDEN}], f32[{HIDDEN}], f32[{HIDDEN},1])", "weights")
    _, trained = b.while_((0, weights), lambda state: state[0] < STEPS, step)
    return b.build(trained)


def batch(random):
    x = random.standard_normal((BATCH, INPUTS), np.float32)
    return x, np.sin(x[:, :1]) + x[:, 1:2] * x[:, 2:3] / 2


def produce(client):
    random = np.random.default_rng(1)
    for _ in range(STEPS):
        client.transfer_to_infeed(batch(random))


def main():
    random = np.random.default_rng(0)
    sizes = (INPUTS, HIDDEN), (HIDDEN,), (HIDDEN, 1)
    weights = tuple(random.standard_normal(size, np.float32) * 0.3 for size in sizes)

    # The client closes first, so that no thread is left waiting if this one fails or is interrupted.
    with ThreadPoolExecutor(2) as threads, fw.Client() as client:
        training = threads.submit(client.compile(training_program(), donate=(0,)), weights)
        threads.submit(produce, client)
        for done in range(SHOWN_EVERY, STEPS + 1, SHOWN_EVERY):
            losses = [client.transfer_from_outfeed(timeout=30) for _ in range(SHOWN_EVERY)]
            print(f"step {done:4}  loss {np.mean(losses):.4f}")
        w1, bias, w2 = training.result()

    x, y = batch(random)
    print(f"new data   loss {np.mean((np.tanh(x @ w1 + bias) @ w2 - y) ** 2):.4f}")


if __name__ == "__main__":
    main()
