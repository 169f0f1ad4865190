"""The diffusion head, and sampling of one latent frame with classifier-free guidance."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from audiopy.backend import Backend, Tensor, Weights, ops
from audiopy.backend.tensor import Array
from audiopy.formats.tensors import Floats
from audiopy.generation import DpmSolver, Noise
from audiopy.modules import LinearModule, bind_norm
from audiopy.tasks import Options
from audiopy_vibevoice.config import DiffusionHeadConfig

_FREQUENCY_COUNT = 128


class _Layer:
    def __init__(self, weights: Weights, hidden_size: int, eps: float) -> None:
        intermediate_size = weights.get_shape("ffn.gate_proj.weight", 2)[0]
        self.norm = bind_norm(weights / "norm", hidden_size, eps)
        self.modulation = LinearModule(weights / "adaLN_modulation.1", hidden_size, 3 * hidden_size)
        self.gate = LinearModule(weights / "ffn.gate_proj", hidden_size, intermediate_size)
        self.up = LinearModule(weights / "ffn.up_proj", hidden_size, intermediate_size)
        self.down = LinearModule(weights / "ffn.down_proj", intermediate_size, hidden_size)

    def __call__(self, hidden_states: Tensor, shift: Tensor, scale: Tensor, gate: Tensor) -> Tensor:
        modulated = _apply_modulation(ops.normalize(hidden_states, self.norm), shift, scale)
        return hidden_states + gate * self.down(
            ops.linear(modulated, self.gate, self.up, activation=ops.Activation.SWIGLU)
        )


def _apply_modulation(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return x + x * scale + shift


class DiffusionHead:
    """Split into three methods, because only `predict_velocity` depends on the noisy latent and runs at every step."""

    def __init__(self, weights: Weights, hidden_size: int, latent_dim: int, config: DiffusionHeadConfig) -> None:
        self.hidden_size, self.latent_dim = hidden_size, latent_dim
        self.time_in = LinearModule(weights / "t_embedder.mlp.0", 2 * _FREQUENCY_COUNT, hidden_size)
        self.time_out = LinearModule(weights / "t_embedder.mlp.2", hidden_size, hidden_size)
        self.condition = LinearModule(weights / "cond_proj", hidden_size, hidden_size)
        self.latent_projection = LinearModule(weights / "noisy_images_proj", latent_dim, hidden_size)
        self.layers = [
            _Layer(weights / "layers" / index, hidden_size, config.rms_norm_eps) for index in range(config.head_layers)
        ]
        self.final_norm = ops.Norm(None, config.rms_norm_eps)
        self.final_modulation = LinearModule(weights / "final_layer.adaLN_modulation.1", hidden_size, 2 * hidden_size)
        self.final = LinearModule(weights / "final_layer.linear", hidden_size, latent_dim)

    def embed_timesteps(self, sinusoids: Tensor) -> Tensor:
        """Map `sinusoids`, the sinusoidal encodings of the timesteps, to (steps, hidden_size)."""
        return self.time_out(self.time_in(sinusoids, activation=ops.Activation.SILU))

    def compute_modulations(self, time_embeddings: Tensor, conditions: Tensor) -> Tensor:
        """Return every layer's shift, scale and gate, with one row per step and row of `conditions`.

        `time_embeddings` has shape (steps, len(conditions), hidden_size).
        """
        conditioning = ops.silu(time_embeddings + self.condition(conditions)).reshape(
            time_embeddings.shape[0] * time_embeddings.shape[1], self.hidden_size
        )
        return ops.linear(conditioning, *(layer.modulation for layer in self.layers), self.final_modulation)

    def predict_velocity(self, x: Tensor, modulations: Sequence[Tensor]) -> Tensor:
        """Predict the velocity of the noisy latent `x`. `modulations` is split into blocks of `hidden_size` columns."""
        hidden_states = self.latent_projection(x)
        for index, layer in enumerate(self.layers):
            hidden_states = layer(hidden_states, *modulations[3 * index : 3 * index + 3])
        return self.final(_apply_modulation(ops.normalize(hidden_states, self.final_norm), *modulations[-2:]))


def _apply_guidance[X: (Array, Tensor)](positive: X, negative: X, guidance_scale: float) -> X:
    guided: X = negative + (positive - negative) * guidance_scale
    return guided


def _trace_sampling(
    head: DiffusionHead,
    solver: DpmSolver,
    guidance_scale: float,
    time_embeddings: Floats,
    conditions: Tensor,
    noise: Tensor,
) -> Tensor:
    """Trace all solver steps into one graph."""
    modulations = ops.split_columns(
        head.compute_modulations(conditions.graph.add_constant(time_embeddings), conditions), head.hidden_size
    )

    def predict_velocity(step: int, x: Tensor) -> Tensor:
        velocity = head.predict_velocity(
            ops.concatenate([x, x], axis=0), [ops.view_rows(part, 2 * step, 2) for part in modulations]
        )
        return _apply_guidance(ops.view_rows(velocity, 0, 1), ops.view_rows(velocity, 1, 1), guidance_scale)

    return solver.solve(predict_velocity, [ops.view_rows(noise, index, 1) for index in range(noise.shape[0])])


class LatentSampler:
    def __init__(self, head: DiffusionHead, backend: Backend) -> None:
        self._head, self._backend = head, backend
        self._embed_timesteps = backend.compile(head.embed_timesteps)
        self._compute_modulations = backend.compile(head.compute_modulations)
        self._predict_velocity = backend.compile(
            lambda x, parts: head.predict_velocity(x, ops.split_columns(parts, head.hidden_size))
        )
        self._settings: tuple[int, str, float] | None = None

    def configure_sampling(self, options: Options, noise: Noise) -> None:
        """Set the step count, solver and guidance scale from `options`, and the source of random numbers to `noise`."""
        self._noise = noise
        settings = options["num_inference_steps"], options["solver"], options["guidance_scale"]
        if settings == self._settings:
            return
        step_count, solver_name, self._guidance_scale = settings
        self._solver = DpmSolver(step_count, stochastic=solver_name == "sde-dpmsolver++")
        frequencies = np.float32(10_000 ** (-np.arange(_FREQUENCY_COUNT) / _FREQUENCY_COUNT))
        angles = np.outer(self._solver.timesteps.astype(np.float32), frequencies)
        self._time_embeddings = self._embed_timesteps(np.hstack([np.cos(angles), np.sin(angles)]))[:, None].repeat(
            2, axis=1
        )
        self._sample_latent = self._backend.compile(
            partial(_trace_sampling, self._head, self._solver, self._guidance_scale, self._time_embeddings)
        )
        self._settings = settings

    def sample(self, conditions: Floats) -> Floats:
        """Sample a (1, latent_dim) frame. `conditions` has two rows: the positive and the negative hidden state."""
        noise = self._noise((self._solver.count_draws(), self._head.latent_dim))
        if self._backend.context.minimizes_launches:
            return self._sample_latent(conditions, noise)
        modulations = self._compute_modulations(self._time_embeddings, conditions)

        def predict_velocity(step: int, x: Array) -> Array:
            velocity = self._predict_velocity(
                x.astype(np.float32).repeat(2, axis=0), modulations[2 * step : 2 * step + 2]
            )
            return _apply_guidance(velocity[:1], velocity[1:], self._guidance_scale)

        return np.asarray(self._solver.solve(predict_velocity, list(noise.astype(np.float64)[:, None])), np.float32)
