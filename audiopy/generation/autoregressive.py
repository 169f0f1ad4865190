"""The token loop for greedy decoding and sampling."""

from audiopy.generation.repetition import detect_repetition
from audiopy.generation.request import Finish, GenerationRequest, Hypothesis
from audiopy.generation.runner import DecoderRunner, LanguageModel
from audiopy.generation.selection import create_token_selector
from audiopy.generation.steps import Cancelled, Steps


def generate_tokens(runner: DecoderRunner[LanguageModel], slot: int, request: GenerationRequest) -> Steps[Hypothesis]:
    """Decode `request` in the acquired `slot` of `runner`. After a cancellation, returns the tokens so far."""
    selector = create_token_selector(runner, request)
    tokens: list[int] = []
    logprobs: list[float] = []
    try:
        output = yield from runner.prefill(slot, request.prompt, selector.get_output(tokens))
        while True:
            token, logprob = selector.select_token(tokens, output)
            tokens.append(token)
            if logprob is not None:
                logprobs.append(logprob)
            if finish := _get_finish(tokens, request):
                return Hypothesis(tokens, logprobs, finish)
            (output,) = yield from runner.decode_step([slot], [token], selector.get_output(tokens))
    except Cancelled:
        return Hypothesis(tokens, logprobs, Finish.CANCELLED)


def _get_finish(tokens: list[int], request: GenerationRequest) -> Finish | None:
    if tokens[-1] in request.stop_token_ids:
        return Finish.STOP
    if request.stops_on_repetition and detect_repetition(tokens):
        return Finish.LOOP
    return Finish.TOKEN_LIMIT if len(tokens) >= request.max_new_tokens else None
