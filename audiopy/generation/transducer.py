"""Greedy decoding for token-and-duration transducers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from audiopy.backend import Backend
from audiopy.formats.tensors import Floats
from audiopy.generation.request import Finish
from audiopy.generation.sampling import LogitsProcessor, logsumexp
from audiopy.generation.steps import Cancelled, Operation, Stage, Steps
from audiopy.generation.timed_token import TimedToken
from audiopy.modules import TransducerModule


@dataclass(frozen=True)
class _Predictor:
    """The prediction network of one sequence: its LSTM state and its latest output."""

    state: Floats
    prediction: Floats


@dataclass(frozen=True)
class _StepInput:
    frame: Floats
    predictor: _Predictor
    token: int | None  # advances the predictor first


class TransducerRunner:
    """Decodes sequences with `transducer` on `backend`. Their steps run in batches of up to `max_batch_size`."""

    def __init__(self, transducer: TransducerModule, backend: Backend) -> None:
        self._config, self._state_shape = transducer.config, transducer.lstm.state_shape
        self._predict = backend.compile(transducer.predict)
        self._compute_logits = backend.compile(transducer.compute_logits)
        self.max_batch_size = backend.max_batch_size

    def decode(
        self, frames: Floats, logits_processors: Sequence[LogitsProcessor] = ()
    ) -> Steps[tuple[list[TimedToken], Finish]]:
        """Decode `frames`, from the transducer's `encoder_projector`. After a cancellation, returns the tokens so far.

        `logits_processors` choose among the tokens where the model emits one. They never replace a blank, which would
        insert text into pauses, and they do not change the reported probabilities.
        """
        config, operation = self._config, Operation(Stage.DECODE, self._run_step, self.max_batch_size)
        predictor = _Predictor(np.zeros(self._state_shape, np.float32), np.zeros(config.hidden_size, np.float32))
        tokens: list[TimedToken] = []
        pending_token: int | None = config.blank_id
        index = tokens_on_frame = 0
        while index < len(frames):
            try:
                ((logits, predictor),) = yield from operation.call(_StepInput(frames[index], predictor, pending_token))
            except Cancelled:
                return tokens, Finish.CANCELLED
            token_logits, duration_logits = logits[: config.vocab_size], logits[config.vocab_size :]
            token = self._select_token(token_logits, tokens, logits_processors)
            duration = config.durations[duration_logits[: len(config.durations)].argmax()]
            tokens_on_frame += 1
            if token == config.blank_id or tokens_on_frame >= config.max_tokens_per_frame:
                duration = max(duration, 1)
            pending_token = None if token == config.blank_id else token
            if pending_token is not None:
                probability = math.exp(token_logits[token] - logsumexp(token_logits))
                tokens.append(TimedToken(token, index, index + duration, probability))
            if duration:
                index, tokens_on_frame = index + duration, 0
        return tokens, Finish.STOP

    def _select_token(self, logits: Floats, tokens: list[TimedToken], processors: Sequence[LogitsProcessor]) -> int:
        token = int(logits.argmax())
        if token == self._config.blank_id or not processors:
            return token
        processed, ids = logits.copy(), [previous.id for previous in tokens]
        for process_logits in processors:
            process_logits(ids, processed)
        return int(processed.argmax())

    def _run_step(self, inputs: Sequence[_StepInput]) -> list[tuple[Floats, _Predictor]]:
        predictors = [step.predictor for step in inputs]
        if rows := [row for row, step in enumerate(inputs) if step.token is not None]:
            ids = np.array([inputs[row].token for row in rows], np.int32)
            predictions, states = self._predict(ids, np.array([predictors[row].state for row in rows]))
            for row, state, prediction in zip(rows, states, predictions, strict=True):
                predictors[row] = _Predictor(state, prediction)
        frames = np.array([step.frame for step in inputs])
        logits = self._compute_logits(frames, np.array([predictor.prediction for predictor in predictors]))
        return list(zip(logits, predictors, strict=True))
