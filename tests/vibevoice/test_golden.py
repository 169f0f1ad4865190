"""The three models against Microsoft's code, with its noise injected. tests/data/README.md has the tolerances."""

import json
import os
from functools import cache
from pathlib import Path
from threading import Event

import numpy as np
import pytest
import soundfile

import audiopy
from audiopy.asr import ChatTemplate, SpecialIds
from audiopy.audio import normalize_loudness
from audiopy.backend import Backend
from audiopy.formats.gguf_file import GgufFile
from audiopy.formats.gguf_tokenizer import GgufTokenizer
from audiopy.formats.vocabulary import Vocabulary
from audiopy.generation import HIDDEN, DecoderRunner, DpmSolver, Finish, Prompt, StageTimer, run_steps
from audiopy.modules import EncoderStreams
from audiopy.tasks import ChunkInput
from audiopy.tts import TextSegmenter
from audiopy_vibevoice import asr, cloning, realtime
from audiopy_vibevoice.base import DecoderStream
from audiopy_vibevoice.diffusion_head import LatentSampler
from audiopy_vibevoice.model import load_model
from audiopy_vibevoice.script import MarkerIds, ScriptTemplate, parse_script
from audiopy_vibevoice.voices import read_voice
from generation.runner_support import compute_logits, record_calls, run_decode_step, run_prefill
from support import VIBEVOICE, compute_relative_error, resolve_package, sample_normal

CASES = {name: json.loads((VIBEVOICE / name / "cases.json").read_text()) for name in ("realtime", "tts", "asr")}


@cache
def open_model(path):
    return load_model(resolve_package(path))


def load_arrays(variant, case):
    return np.load(VIBEVOICE / variant / f"{case}.npz")


def assert_arrays_close(actual, expected):
    actual = np.asarray(actual)
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() < 1e-4 * np.abs(expected).max()


def create_replayed_noise(*draws):
    """A `Noise` that returns the values of `draws` in order."""
    values = iter(np.concatenate([np.ravel(draw) for draw in draws]))
    return lambda shape: np.fromiter(values, np.float32, np.prod(shape)).reshape(shape)


def build_options(model, case):
    solver = case.get("solver", "dpmsolver++")
    return model.default_options | {
        "num_inference_steps": case["steps"],
        "guidance_scale": case["cfg_scale"],
        "solver": solver,
    }


def get_frame_noise(arrays):
    if "sde_noise" in arrays:
        return np.concatenate([arrays["noise"][:, None], arrays["sde_noise"][:, :-1]], axis=1)
    return arrays["noise"]


def assert_frames_close(sampler_calls, blocks, arrays):
    frame_count = len(arrays["latents"])
    assert_arrays_close(
        [conditions for (conditions,), _ in sampler_calls[:frame_count]],
        np.stack([arrays["cond_pos"], arrays["cond_neg"]], 1),
    )
    assert_arrays_close(np.vstack([latent for _, latent in sampler_calls[:frame_count]]), arrays["latents"])
    assert_arrays_close(np.concatenate(blocks), arrays["waveform"])


def encode_latents(encoder, backend, samples):
    return np.vstack([latents for (latents,) in EncoderStreams([(encoder, lambda x: x)], backend).encode(samples)])


def read_normalized_clip(sample_count):
    return normalize_loudness(
        np.resize(soundfile.read(VIBEVOICE / "asr" / "clip.wav", dtype="float32")[0], sample_count), -25
    )


@pytest.fixture(params=["kernels", "ggml"])
def exact_backend(request):
    return Backend(2, kernels=request.param == "kernels", float32_cache=True)


@pytest.mark.parametrize("name", CASES["realtime"])
def test_realtime(vibevoice, exact_backend, monkeypatch, name):
    case, arrays, model = CASES["realtime"][name], load_arrays("realtime", name), open_model(vibevoice / "realtime")
    session = model.session(exact_backend)
    monkeypatch.setattr(realtime, "create_gaussian_noise", lambda seed: create_replayed_noise(get_frame_noise(arrays)))
    sampler_calls = record_calls(monkeypatch, session._sampler, "sample")
    lower_calls = record_calls(monkeypatch, session._lower, "forward")
    end_calls = record_calls(monkeypatch, session, "_compute_end_logit")
    head_calls = record_calls(monkeypatch, session._sampler, "_predict_velocity")

    events = session.synthesize(
        [case["text"]], [vibevoice / "realtime" / "voice.pt"], build_options(model, case), Event(), StageTimer()
    )
    blocks = []
    while not isinstance(event := next(events), Finish):
        blocks.append(event)

    assert event is Finish.STOP
    text_ids = [token for (requests,), _ in lower_calls for request in requests for token in request.prompt.ids]
    assert text_ids == list(arrays["text_ids"][: len(arrays["lower_hidden"])])
    assert_arrays_close(np.vstack([hidden for _, hidden in lower_calls]), arrays["lower_hidden"])
    assert_arrays_close(np.ravel([logit for _, logit in end_calls]), arrays["eos_logits"])
    assert list(DpmSolver(case["steps"]).timesteps) == list(arrays["frame0_timesteps"])
    assert_arrays_close([x[0] for (x, _), _ in head_calls[: case["steps"]]], arrays["frame0_head_x"])
    assert_arrays_close([v for _, v in head_calls[: case["steps"]]], arrays["frame0_head_v"])
    assert_frames_close(sampler_calls, blocks, arrays)


@pytest.mark.parametrize("name", CASES["tts"])
def test_cloning(vibevoice, exact_backend, monkeypatch, name):
    case, arrays, model = CASES["tts"][name], load_arrays("tts", name), open_model(vibevoice / "tts")
    session, markers = model.session(exact_backend), model.script.markers
    monkeypatch.setattr(
        cloning,
        "create_gaussian_noise",
        lambda seed: create_replayed_noise(arrays["voice_std_noise"], arrays["voice_noise"], arrays["noise"]),
    )
    sampler_calls = record_calls(monkeypatch, session._sampler, "sample")
    prefill_calls = record_calls(monkeypatch, session._guided, "prefill")
    semantic_calls = record_calls(monkeypatch, session, "_encode_semantic")
    logits, compute_marker_logits = [], session._guided.compute_marker_logits

    def force_reference_marker(conditions):
        logits.append(compute_marker_logits(conditions))
        return np.float32(np.equal(markers, arrays["generated_ids"][len(logits) - 1]))

    monkeypatch.setattr(session._guided, "compute_marker_logits", force_reference_marker)
    voices = [vibevoice / "tts" / voice for voice in case["voices"]]

    *blocks, finish = session.synthesize([case["script"]], voices, build_options(model, case), Event(), StageTimer())

    (prompt,), _ = prefill_calls[0]
    assert (finish, prompt.ids) == (Finish.STOP, list(arrays["input_ids"]))
    assert prompt.embedding_positions == list(np.flatnonzero(arrays["speech_input_mask"]))
    assert_arrays_close(prompt.embeddings, arrays["voice_embeds"])
    assert_arrays_close(logits, arrays["logits"][:, markers])
    assert_arrays_close(
        np.vstack([row for _, row in semantic_calls]),
        exact_backend.compile(model.semantic_connector)(arrays["semantic"]),
    )
    assert_frames_close(sampler_calls, blocks, arrays)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow) if name == "long" else name for name in CASES["asr"]]
)
def test_asr(vibevoice, exact_backend, monkeypatch, name):
    case, arrays, model = CASES["asr"][name], load_arrays("asr", name), open_model(vibevoice / "asr")
    session, clip, logits = model.session(exact_backend), read_normalized_clip(case["samples"]), []
    if case["noise"]:
        monkeypatch.setattr(
            asr, "create_gaussian_noise", lambda seed: create_replayed_noise(arrays["std_noise"], arrays["noise"])
        )
    options = model.default_options | {
        "sample_encoder": case["noise"],
        "context": case["context"] or "",
        "max_tokens": 16,
    }
    prompt_calls = record_calls(monkeypatch, session.chat, "build_prompt")
    chunk = ChunkInput(clip, options, [lambda _, values: logits.append(values.copy())], Event(), StageTimer())

    run_steps(session.recognize_chunk(chunk))

    for branch, encoder in (("acoustic", model.acoustic_encoder), ("semantic", model.semantic_encoder)):
        assert_arrays_close(encode_latents(encoder, exact_backend, clip), arrays[f"{branch}_mean"])
    _, prompt = prompt_calls[0]
    assert prompt.ids == list(arrays["input_ids"])
    assert_arrays_close(prompt.embeddings, arrays["speech_embeds"])
    assert_arrays_close(logits, arrays["logits"])
    assert list(np.argmax(logits, axis=1)) == list(arrays["generated_ids"])


def test_decoding_frame_by_frame_equals_one_pass(vibevoice, backend):
    latents, acoustic_decoder = (
        load_arrays("realtime", "windows")["latents"],
        open_model(vibevoice / "realtime").acoustic_decoder,
    )
    stream = DecoderStream(acoustic_decoder, backend)

    streamed = np.concatenate([stream.decode(part) for part in np.split(latents, [1, 2, 8, 9])])

    assert compute_relative_error(streamed, DecoderStream(acoustic_decoder, backend).decode(latents)) < 1e-6


@pytest.fixture(scope="module")
def eight_bit_paths(vibevoice, tmp_path_factory):
    directory = tmp_path_factory.mktemp("q8_0")
    for name in CASES:
        audiopy.Registry.default().convert(vibevoice / name, directory / f"{name}.gguf", tensor_type="q8_0")
    return {name: directory / f"{name}.gguf" for name in CASES} | {"vibevoice_cpp": vibevoice / "gguf"}


def compute_speech_errors(model, backend, case, arrays, frame_count=None):
    sampler = LatentSampler(model.acoustic_decoder.head, backend)
    sampler.configure_sampling(build_options(model, case), create_replayed_noise(get_frame_noise(arrays)))
    latents = np.vstack(
        [sampler.sample(np.stack(pair)) for pair in zip(arrays["cond_pos"], arrays["cond_neg"], strict=True)]
    )
    waveform = DecoderStream(model.acoustic_decoder, backend).decode(arrays["latents"][:frame_count])
    return [
        compute_relative_error(latents, arrays["latents"]),
        compute_relative_error(waveform, arrays["waveform"][: len(waveform)]),
    ]


@pytest.mark.parametrize("name", CASES["realtime"])
@pytest.mark.parametrize("source", ["realtime", "vibevoice_cpp"])
def test_each_realtime_stage_at_eight_bits(vibevoice, eight_bit_paths, backend, source, name):
    model, arrays = open_model(eight_bit_paths[source]), load_arrays("realtime", name)
    voice = read_voice(
        vibevoice / ("gguf/voice.gguf" if source == "vibevoice_cpp" else "realtime/voice.pt"),
        model.lower.config,
        model.upper.config,
    )
    lower, upper = DecoderRunner(model.lower, backend), DecoderRunner(model.upper, backend)
    connect = backend.compile(model.acoustic_connector)
    for runner, kv_prefix in ((lower, voice.lower), (upper, voice.upper), (upper, voice.negative)):
        runner.load_kv_prefix(runner.acquire_slot(), *kv_prefix)
    text, conditions, pair = arrays["lower_hidden"], [], np.stack([voice.negative_hidden] * 2)
    for frame, latent in enumerate(arrays["latents"]):
        if frame % 6 == 0 and len(window := text[frame // 6 * 5 :][:5]):
            pair[0] = upper.forward_embeddings([0] * len(window), window + model.text_type)[-1]
        conditions.append(pair.copy())
        pair = upper.forward_embeddings([0, 1], connect(np.stack([latent] * 2)) + model.speech_type)

    lower_hidden = run_decode_step(lower, [0] * len(text), arrays["text_ids"][: len(text)], HIDDEN)

    errors = [
        compute_relative_error(np.stack(lower_hidden), text),
        compute_relative_error(np.stack(conditions), np.stack([arrays["cond_pos"], arrays["cond_neg"]], 1)),
        *compute_speech_errors(model, backend, CASES["realtime"][name], arrays),
    ]

    assert max(errors) < 0.05, errors


@pytest.mark.parametrize("name", CASES["tts"])
def test_each_cloning_stage_at_eight_bits(eight_bit_paths, backend, name):
    model, arrays, case = open_model(eight_bit_paths["tts"]), load_arrays("tts", name), CASES["tts"][name]
    frame_count, runner = case["frames_per_segment"][0], DecoderRunner(model.decoder, backend)
    embeddings = backend.compile(lambda z, mean: model.acoustic_connector(z) + model.semantic_connector(mean))(
        arrays["latents"], arrays["semantic"]
    )
    prompt = Prompt(arrays["input_ids"], arrays["voice_embeds"], np.flatnonzero(arrays["speech_input_mask"]))
    with runner.open_sequence() as slot:
        prompt_hidden = run_prefill(runner, slot, prompt, HIDDEN)
        hidden = np.vstack(
            [prompt_hidden, runner.forward_embeddings([slot] * (frame_count - 1), embeddings[: frame_count - 1])]
        )

    errors = [
        compute_relative_error(hidden, arrays["cond_pos"][:frame_count]),
        compute_relative_error(
            encode_latents(model.acoustic_encoder, backend, arrays["voice_audio"][0]), arrays["voice_mean"][0]
        ),
        compute_relative_error(
            encode_latents(model.semantic_encoder, backend, arrays["waveform"][: 3200 * frame_count]),
            arrays["semantic"][:frame_count],
        ),
        *compute_speech_errors(model, backend, case, arrays, frame_count),
    ]

    assert max(errors) < 0.05, errors


@pytest.mark.parametrize("sample_count", [100, 4 * 3200 + 100, 17 * 3200, 18 * 3200, 100 * 3200 + 100])
def test_an_eight_bit_encoder_gives_the_same_bits_on_few_threads_and_on_many(eight_bit_paths, rng, sample_count):
    encoder, samples = open_model(eight_bit_paths["tts"]).acoustic_encoder, sample_normal(rng, sample_count) / 10

    few, many = (encode_latents(encoder, Backend(thread_count), samples) for thread_count in (1, 3))

    np.testing.assert_array_equal(few, many)


def test_each_asr_stage_at_eight_bits(eight_bit_paths, backend):
    model, arrays = open_model(eight_bit_paths["asr"]), load_arrays("asr", "mean")
    embeddings = np.vstack(
        list(model.session(backend).encode_audio(read_normalized_clip(40123), model.default_options))
    )
    prompt = model.chat.build_prompt(arrays["speech_embeds"], asr.build_suffix_ids(model.chat, 40123, ""))
    logits = compute_logits(DecoderRunner(model.decoder, backend), prompt, arrays["generated_ids"][:-1])

    errors = [
        compute_relative_error(embeddings, arrays["speech_embeds"]),
        compute_relative_error(logits, arrays["logits"]),
    ]

    assert max(errors) < 0.05, errors


@pytest.mark.skipif("AUDIOPY_QWEN2_VOCAB" not in os.environ, reason="AUDIOPY_QWEN2_VOCAB names no vocabulary")
def test_prompts_under_the_real_vocabulary():
    tokenizer = GgufTokenizer(Vocabulary.from_gguf(GgufFile(Path(os.environ["AUDIOPY_QWEN2_VOCAB"])), 151_643))
    chat = ChatTemplate(tokenizer, SpecialIds(*range(151_643, 151_649)))
    script = ScriptTemplate(tokenizer, MarkerIds(151_652, 151_653, 151_654, 151_643))

    for case in json.loads((VIBEVOICE / "prompts_full_vocab.json").read_text()):
        if case["variant"] == "realtime":
            segmenter = TextSegmenter(case["text"], tokenizer)
            assert segmenter.has_more()
            ids = [token for _, word in segmenter.read_utterance(999) for token in word]
        elif case["variant"] == "tts":
            (part,) = script.iter_suffix_ids(parse_script(case["script"]), 999)
            ids = script.build_prefix_ids([-(-sample_count // 3200) for sample_count in case["voice_samples"]]) + part
        else:
            embeddings = np.zeros((-(-case["samples"] // 3200), 1))
            ids = chat.build_prompt(embeddings, asr.build_suffix_ids(chat, case["samples"], case["context"] or "")).ids
        assert ids == case["ids"]
