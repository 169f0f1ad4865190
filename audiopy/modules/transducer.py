"""The prediction and joint networks of a transducer, under the tensor names of Hugging Face's Parakeet."""

from dataclasses import dataclass

from audiopy.backend import Tensor, Weights, ops
from audiopy.modules.linear import EmbeddingModule, LinearModule
from audiopy.modules.lstm import LstmModule


@dataclass(frozen=True)
class TransducerConfig:
    encoder_size: int
    hidden_size: int
    layer_count: int
    vocab_size: int  # with the blank
    blank_id: int
    durations: tuple[int, ...]  # in encoder frames; one logit for each follows those of the tokens
    max_tokens_per_frame: int


class TransducerModule:
    """A token-and-duration transducer. Its `head` may have padding rows."""

    def __init__(self, weights: Weights, config: TransducerConfig) -> None:
        self.config, hidden_size, decoder = config, config.hidden_size, weights / "decoder"
        self.encoder_projector = LinearModule(
            weights / "encoder_projector", config.encoder_size, hidden_size, bias=True
        )
        self.embedding = EmbeddingModule(decoder / "embedding", config.vocab_size, hidden_size)
        self.lstm = LstmModule(decoder / "lstm", hidden_size, hidden_size, config.layer_count)
        self.decoder_projector = LinearModule(decoder / "decoder_projector", hidden_size, hidden_size, bias=True)
        head_rows = max(config.vocab_size + len(config.durations), weights.get_shape("joint.head.weight", 2)[0])
        self.head = LinearModule(weights / "joint" / "head", hidden_size, head_rows, bias=True)

    def predict(self, ids: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """Advance the LSTM `states` by the tokens `ids`. Return the predictions and the new states."""
        hidden, states = self.lstm(self.embedding(ids), states)
        return self.decoder_projector(hidden), states

    def compute_logits(self, frames: Tensor, predictions: Tensor) -> Tensor:
        """Return the logits of each row of `frames`, from `encoder_projector`, with that row of `predictions`."""
        return self.head(ops.relu(frames + predictions))
