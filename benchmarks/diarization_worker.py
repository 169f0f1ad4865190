"""Diarizes recordings in a process of its own, and prints their turns and the time without loading as JSON.

Usage: diarization_worker.py audiopy|sherpa-onnx MODEL_DIRECTORY THREAD_COUNT RECORDING...

The interpreter for sherpa-onnx also needs onnx and soundfile, and its recordings must be at 16 kHz.
"""

import json
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

type Diarize = Callable[[str], Sequence[tuple[float, float, str]]]

_SAMPLE_RATE = 16_000
_SHERPA_DISTANCE_THRESHOLD = 0.6  # tuned on the conversations; its default is 0.5
# sherpa-onnx reads the hyperparameters from each file's metadata.
_SHERPA_METADATA: dict[str, dict[str, object]] = {
    "segmentation": {
        "sample_rate": _SAMPLE_RATE,
        "window_size": 10 * _SAMPLE_RATE,
        "receptive_field_size": 991,
        "receptive_field_shift": 270,
        "num_speakers": 3,
        "powerset_max_classes": 2,
        "num_classes": 7,
    },
    "embedding": {
        "framework": "3d-speaker",
        "language": "Chinese-English",
        "sample_rate": _SAMPLE_RATE,
        "output_dim": 192,
        "normalize_samples": 1,
        "feature_normalize_type": "global-mean",
    },
}


def load_audiopy(model: str, thread_count: int) -> Diarize:
    """The pipeline's first pass: decoding, spooling and diarization."""
    from audiopy import Registry
    from audiopy.asr.diarization import DiarizationStage
    from audiopy.asr.spool import BlockSpool
    from audiopy.audio import AudioReader

    import_module("audiopy.audio.decoding")  # or the first recording's time would include it
    diarizer = Registry.default().load_diarizer(model, thread_count)
    stage = DiarizationStage(diarizer, {"num_speakers": 0, "speaker_voices": {}})

    def diarize(path: str) -> Sequence[tuple[float, float, str]]:
        tracks = AudioReader(path, _SAMPLE_RATE).iter_tracks(split_channels=False)
        with closing(tracks), closing(BlockSpool(path)) as spool:
            return stage.find_turns(spool.record_blocks(next(tracks)), _SAMPLE_RATE)

    return diarize


def load_sherpa(model: str, thread_count: int) -> Diarize:
    onnx, sherpa, soundfile = map(import_module, ("onnx", "sherpa_onnx", "soundfile"))
    with TemporaryDirectory() as directory:
        for role, metadata in _SHERPA_METADATA.items():
            graph = onnx.load(Path(model, f"{role}.onnx"))
            onnx.helper.set_model_props(graph, {key: str(value) for key, value in metadata.items()})
            onnx.save(graph, f"{directory}/{role}.onnx")
        segmentation = sherpa.OfflineSpeakerSegmentationPyannoteModelConfig(f"{directory}/segmentation.onnx")
        config = sherpa.OfflineSpeakerDiarizationConfig(
            sherpa.OfflineSpeakerSegmentationModelConfig(segmentation, num_threads=thread_count),
            sherpa.SpeakerEmbeddingExtractorConfig(f"{directory}/embedding.onnx", num_threads=thread_count),
            sherpa.FastClusteringConfig(threshold=_SHERPA_DISTANCE_THRESHOLD),
        )
        diarizer = sherpa.OfflineSpeakerDiarization(config)

    def diarize(path: str) -> Sequence[tuple[float, float, str]]:
        result = diarizer.process(soundfile.read(path, dtype="float32")[0])
        return [(turn.start, turn.end, str(turn.speaker)) for turn in result.sort_by_start_time()]

    return diarize


def main() -> None:
    system, model, thread_count, *paths = sys.argv[1:]
    diarize = {"audiopy": load_audiopy, "sherpa-onnx": load_sherpa}[system](model, int(thread_count))
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    turns = [diarize(path) for path in paths]
    print(json.dumps([turns, time.perf_counter() - start_time, time.process_time() - start_cpu_time]))


if __name__ == "__main__":
    main()
