"""Loading, batching, words, gaps and hotwords, with a tiny seeded checkpoint."""

import json

import numpy as np
import pytest

import audiopy
from audiopy.backend import Backend
from audiopy.engine import Job, Scheduler
from audiopy.formats.sentencepiece import SentencePieceTokenizer
from audiopy.formats.tensors import F32, I8_R
from audiopy.generation import Cancelled, Finish, TimedToken, create_hotword_processors, run_steps
from audiopy.registry import check_family
from audiopy.tasks import Gap, Word
from audiopy_parakeet import audiopy_families
from audiopy_parakeet.segments import build_segments, build_words
from parakeet.session_support import create_chunk, decode_tokens, load_weights
from parakeet.tiny_checkpoint import BLANK_ID, TOKENS, write_checkpoint
from support import PI, sample_normal


@pytest.fixture
def session(checkpoint):
    return load_weights(checkpoint).session(Backend(1))


def test_family_conforms(checkpoint):
    check_family(audiopy_families()[0], checkpoint, PI, word_timestamps=True)


def test_matrices_become_int8_once(checkpoint, cache):
    model = load_weights(checkpoint)
    (entry,) = (cache / "weights").iterdir()
    written = entry.stat().st_mtime_ns
    block, transducer = load_weights(checkpoint).encoder.blocks[1], model.transducer

    assert entry.stat().st_mtime_ns == written
    layers = [
        block.feed_forward2.down,
        *block.attention.qkv,
        block.convolution.expand,
        model.encoder.subsampling.convs[4],
    ]
    assert {layer.weight.type for layer in [*layers, *transducer.lstm.layers[1], transducer.head]} == {I8_R}
    assert block.feed_forward1.down.weight.is_rotated
    assert {transducer.embedding.table.type, model.encoder.subsampling.convs[0].weight.type} == {F32}


def test_results_are_identical_alone_and_in_any_batch(checkpoint, backend, rng):
    session, job, batch_sizes = load_weights(checkpoint).session(backend), Job(), []
    chunks = [create_chunk(sample_normal(rng, count)) for count in rng.integers(300, 60_000, 15)]
    scheduler = Scheduler(session.budget)
    scheduler.observe_batch = batch_sizes.append

    batched = [future.result() for future in scheduler.submit_chunks(job, session, chunks)]

    assert batched == [run_steps(session.recognize_chunk(chunk)) for chunk in chunks]
    assert max(batch_sizes) == backend.max_batch_size


@pytest.mark.parametrize("sample_count", [0, 1, 319])
def test_audio_under_two_frames_gives_no_text(session, sample_count):
    result = run_steps(session.recognize_chunk(create_chunk(np.ones(sample_count, np.float32))))

    assert (result.segments, result.finish, result.is_unreliable) == ((), Finish.STOP, False)


def test_cancellation_keeps_the_tokens_so_far(session, rng):
    samples = sample_normal(rng, 80_000)
    steps, results = session.decode_tokens(create_chunk(samples)), None
    for _ in range(12):
        operation, arguments = steps.send(results)
        results = operation.run(arguments)

    with pytest.raises(StopIteration) as stop:
        steps.throw(Cancelled())

    (tokens, finish), all_tokens = stop.value.value, decode_tokens(session, samples)
    assert finish is Finish.CANCELLED
    assert 0 < len(tokens) < len(all_tokens)
    assert tokens == all_tokens[: len(tokens)]


@pytest.mark.parametrize(
    ("logit_scale", "seconds", "is_unreliable"), [(1, 4, True), (100, 4, False), (1, 0.16, True), (100, 0.16, False)]
)
def test_text_with_a_low_probability_is_unreliable(tmp_path, tensors, rng, logit_scale, seconds, is_unreliable):
    tensors["joint.head.weight"] *= logit_scale
    session = load_weights(write_checkpoint(tmp_path, tensors), "float").session(Backend(1))

    result = run_steps(session.recognize_chunk(create_chunk(sample_normal(rng, int(16_000 * seconds)))))

    assert result.segments
    assert result.is_unreliable == is_unreliable


def test_hotwords_replace_tokens(session, rng):
    samples, processors = sample_normal(rng, 80_000), create_hotword_processors("7c", 100, session.tokenize)

    plain, biased = decode_tokens(session, samples), decode_tokens(session, samples, processors)

    assert "".join(TOKENS[token.id] for token in biased).startswith("▁7c▁7c")
    assert biased[0][1:3] == plain[0][1:3]


def test_hotwords_never_replace_a_blank(tmp_path, tensors, rng):
    tensors["joint.head.bias"][BLANK_ID] = 20
    session = load_weights(write_checkpoint(tmp_path, tensors), "float").session(Backend(1))

    processors = create_hotword_processors("7c", 100, session.tokenize)
    assert decode_tokens(session, sample_normal(rng, 16_000), processors) == []


def test_tokenizer_merges_by_rank_and_rejects_unknown_characters(checkpoint):
    tokenizer = SentencePieceTokenizer(checkpoint / "tokenizer.json", BLANK_ID + 1)

    assert [TOKENS[token] for token in tokenizer.encode(" abcd  cab ７")] == ["▁ab", "cd", "▁", "c", "ab", "▁", "7"]  # noqa: RUF001
    assert tokenizer.encode("ax") == tokenizer.encode("<unk>") == []
    assert [tokenizer.pieces[token] for token in (0, 1, 2, BLANK_ID)] == ["", "", " a", ""]


def test_words_sentences_and_gaps():
    timed_pieces = [
        (" Mr", 2, 3), (".", 3, 3), (" Lee", 3, 5), (" l", 5, 6), ("", 6, 6), ("eft", 6, 8), (".", 11, 12),
        (" ", 20, 20), ("7", 20, 21), (" ", 21, 21), (" came", 22, 26), ("?", 26, 26),
    ]  # fmt: skip
    tokens = [TimedToken(i, start, stop, 1 - i / 16) for i, (_, start, stop) in enumerate(timed_pieces)]
    pieces = [piece for piece, _, _ in timed_pieces]

    segments, gaps = build_segments(build_words(tokens, pieces, 0.5, 15.0), 15.0, keep_words=True)

    assert [(s.start, s.end, s.text) for s in segments] == [(1, 4, "Mr. Lee left."), (10, 13, "7 came?")]
    assert segments[0].words[2] == Word(2.5, 4, "left.", 1 - 5 / 16)
    assert segments[0].avg_logprob == pytest.approx(np.log([token.probability for token in tokens[:7]]).mean())
    assert gaps == (Gap(0, 1, 0, 0), Gap(4, 10, 1, 0), Gap(10.5, 11, 1, 1), Gap(13, 15, 1, 7))
    clamped, gaps = build_segments(build_words(tokens, pieces, 0.5, 12.2), 12.2, keep_words=False)
    assert (clamped[1].end, clamped[1].words, len(gaps)) == (12.2, (), 3)


def test_a_word_that_repeats_on_one_frame_is_written_once():
    timed_pieces = [(" four", 1, 3), (" four", 3, 3), (" fo", 3, 3), ("ur", 3, 3), (" four", 3, 4), (".", 4, 4)]
    timed_pieces += [(" ", 6, 6), ("1", 6, 6), ("0", 6, 6), ("0", 6, 7)]
    tokens = [TimedToken(index, start, stop, 1) for index, (_, start, stop) in enumerate(timed_pieces)]

    words = build_words(tokens, [piece for piece, _, _ in timed_pieces], 1, 10)

    assert [word for word, _ in words] == [Word(1, 3, "four", 1), Word(3, 4, "four.", 1), Word(6, 7, "100", 1)]


def test_the_language_labels_the_result_and_must_be_known(checkpoint):
    with audiopy.load(checkpoint, threads=1) as model:
        labeled, plain = model.transcribe(PI, language="German"), model.transcribe(PI)
        with pytest.raises(audiopy.OptionError, match=r"'ja' .* one of: bg, cs"):
            model.transcribe(PI, language="ja")

    assert (labeled.text, labeled.language, plain.language) == (plain.text, "de", None)


def test_words_are_timed_on_request(checkpoint):
    with audiopy.load(checkpoint, threads=1) as model:
        timed, plain = model.transcribe(PI, word_timestamps=True), model.transcribe(PI)

    assert timed.text == plain.text == " ".join(word.text for segment in timed.segments for word in segment.words)
    assert plain.text
    assert not any(segment.words for segment in plain.segments)


@pytest.mark.parametrize(
    ("encoder_settings", "settings", "message"),
    [
        ({"num_hidden_layers": 1}, {}, "more layers than 1"),
        ({"num_hidden_layers": 3}, {}, "layers.2.* is missing"),
        ({"num_attention_heads": 3}, {}, "num_attention_heads=3"),
        ({"conv_kernel_size": 7}, {}, "depthwise_conv.weight has shape"),
        ({"subsampling_factor": 6}, {}, "subsampling_factor"),
        ({}, {"num_decoder_layers": 1}, "more layers than 1"),
        ({}, {"blank_token_id": 99}, "blank_token_id=99"),
        ({}, {"durations": []}, "durations"),
    ],
)
def test_config_that_contradicts_the_weights_is_rejected(checkpoint, encoder_settings, settings, message):
    config = json.loads((path := checkpoint / "config.json").read_text())
    path.write_text(json.dumps(config | settings | {"encoder_config": config["encoder_config"] | encoder_settings}))

    with pytest.raises(audiopy.ModelError, match=message):
        audiopy.load(checkpoint)
