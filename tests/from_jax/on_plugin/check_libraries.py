"""The libraries that people write JAX with, against XLA."""

import diffrax
import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from flax import nnx, serialization
from flax.training.train_state import TrainState
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, autoguide

RNG = np.random.default_rng(0)
IMAGES = RNG.normal(size=(8, 6, 6, 2)).astype(np.float32)
LABELS = RNG.integers(0, 3, 8).astype(np.int32)
FEATURES = RNG.normal(size=(40, 3)).astype(np.float32)
TARGETS = (FEATURES @ [1.0, -2.0, 0.5] + 0.3 * RNG.normal(size=40)).astype(np.float32)


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.max_pool(nn.gelu(nn.Conv(4, (3, 3))(x)), (2, 2), (2, 2)).reshape(len(x), -1, 4)
        x = nn.LayerNorm()(x + nn.MultiHeadDotProductAttention(num_heads=2, use_bias=False)(x))
        return nn.Dense(3)(nn.Dropout(0.1, deterministic=False)(x).mean(1))


def test_flax_linen_with_optax(agree):
    def train():
        model, key = Classifier(), jax.random.key(0)
        schedule = optax.warmup_cosine_decay_schedule(1e-3, 1e-2, 2, 10)
        optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule))
        state = TrainState.create(apply_fn=model.apply, params=jax.jit(model.init)(key, IMAGES), tx=optimizer)

        def step(state, key):
            def loss(params):
                logits = model.apply(params, IMAGES, rngs={"dropout": key})
                return optax.softmax_cross_entropy_with_integer_labels(logits, LABELS).mean()

            value, gradient = jax.value_and_grad(loss)(state.params)
            return state.apply_gradients(grads=gradient), value

        step, losses = jax.jit(step, donate_argnums=0), []
        for n in range(5):
            state, loss = step(state, jax.random.fold_in(key, n))
            losses.append(loss)
        return losses, serialization.from_bytes(state.params, serialization.to_bytes(state.params))

    agree(train, tolerance=1e-4)


def test_flax_nnx(agree):
    def train():
        rngs = nnx.Rngs(0)
        layers = nnx.Linear(3, 8, use_bias=False, rngs=rngs), nnx.BatchNorm(8, rngs=rngs), nnx.Linear(8, 1, rngs=rngs)
        model = nnx.Sequential(*layers[:2], nnx.relu, layers[2])
        optimizer = nnx.Optimizer(model, optax.sgd(0.05, momentum=0.9), wrt=nnx.Param)

        @nnx.jit
        def step(model, optimizer):
            loss, gradient = nnx.value_and_grad(lambda m: jnp.mean((m(FEATURES)[:, 0] - TARGETS) ** 2))(model)
            optimizer.update(model, gradient)
            return loss

        return [step(model, optimizer) for _ in range(5)], nnx.state(model)

    agree(train, tolerance=1e-4)


def test_equinox(agree):
    def train():
        cell = eqx.nn.GRUCell(3, 4, key=jax.random.key(0))

        @eqx.filter_jit(donate="all")
        def step(cell):
            def loss(cell):
                _, states = jax.lax.scan(lambda h, x: (cell(x, h),) * 2, jnp.zeros(4), FEATURES)
                return jnp.mean((states.sum(1) - TARGETS) ** 2)

            return eqx.apply_updates(cell, jax.tree.map(lambda g: -0.1 * g, eqx.filter_grad(loss)(cell)))

        return step(step(step(cell)))

    agree(train, tolerance=1e-4)


def test_equinox_raises_its_own_error():
    positive = eqx.filter_jit(lambda x: eqx.error_if(x, x < 0, "must be positive"))
    assert positive(jnp.array(2)) == 2
    with pytest.raises(eqx.EquinoxRuntimeError, match="must be positive"):
        positive(jnp.array(-2))


def test_diffrax(agree):
    def final_prey(rate):
        term = diffrax.ODETerm(lambda t, y, _: jnp.stack([rate * y[0] - y[0] * y[1], y[0] * y[1] - y[1]]))
        controller = diffrax.PIDController(rtol=1e-5, atol=1e-5)
        solution = diffrax.diffeqsolve(
            term, diffrax.Tsit5(), 0, 3, 0.1, jnp.array([2.0, 1.0]), stepsize_controller=controller, max_steps=64
        )
        return solution.ys[0, 0]

    agree(lambda: jax.jit(jax.value_and_grad(final_prey))(1.5), tolerance=1e-3)


def regression():
    weights = numpyro.sample("weights", dist.Normal(0, 5).expand([3]).to_event())
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    numpyro.sample("targets", dist.Normal(FEATURES @ weights, noise), obs=TARGETS)


def test_numpyro_variational_inference(agree):
    def fit():
        svi = SVI(regression, autoguide.AutoDelta(regression), numpyro.optim.Adam(0.05), Trace_ELBO())
        result = svi.run(jax.random.key(0), 30, progress_bar=False)
        return result.params, result.losses

    agree(fit, tolerance=1e-3)


def test_numpyro_sampling(agree):
    """Rounding soon sends two chains apart, so only their means can agree."""

    def posterior_mean():
        mcmc = MCMC(NUTS(regression), num_warmup=300, num_samples=2000, progress_bar=False)
        mcmc.run(jax.random.key(0))
        return jax.tree.map(lambda draws: draws.mean(0), mcmc.get_samples())

    agree(posterior_mean, tolerance=0.01)
