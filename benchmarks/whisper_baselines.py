"""Times faster-whisper, whisper.cpp and audiopy on the same weights, each in a separate process.

AUDIOPY_PEER_PYTHON names an interpreter with faster-whisper, pywhispercpp, transformers and torch.
They need older versions of tokenizers and av than audiopy, so it must be a separate environment.
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from audiopy import ModelLoadRequest, Registry
from processes import run_process
from whisper_cpp_format import write_whisper_cpp_model
from workspace import WORK_DIRECTORY, create_if_missing

THREAD_COUNT = 2

# Each defines `transcribe_file`. All decode greedily, with segment timestamps and the language set to English.
_FASTER_WHISPER_SETUP = """
import faster_whisper
model = faster_whisper.WhisperModel(weights, "cpu", compute_type="int8", cpu_threads=thread_count)
def transcribe_file(path):
    return "".join(s.text for s in {}.transcribe(path, language="en", beam_size=1, temperature=0{})[0])
"""
_SETUP_SCRIPTS = {
    "faster-whisper": _FASTER_WHISPER_SETUP.format("model", ""),
    "faster-whisper with its VAD": _FASTER_WHISPER_SETUP.format("model", ", vad_filter=True"),
    "faster-whisper batched": _FASTER_WHISPER_SETUP.format("faster_whisper.BatchedInferencePipeline(model)", ""),
    "whisper.cpp": """
from pywhispercpp.model import Model
model = Model(weights, n_threads=thread_count, language="en", temperature_inc=0, greedy={"best_of": 1},
              print_progress=False, redirect_whispercpp_logs_to=None, context_params={"flash_attn": True})
def transcribe_file(path):
    return " ".join(s.text for s in model.transcribe(path))
""",
    "audiopy": """
import audiopy
model = audiopy.load(weights, threads=thread_count)
def transcribe_file(path):
    return model.transcribe(path, language="en").text
""",
}
_TIMING_SCRIPT = """
import json, sys, time
weights, thread_count, *paths = sys.argv[1:]
thread_count = int(thread_count)
{}
texts, file_seconds = [], []
for path in paths:
    start = time.perf_counter()
    texts.append(transcribe_file(path))
    file_seconds.append(time.perf_counter() - start)
print(json.dumps([texts, file_seconds]))
"""


@dataclass(frozen=True)
class BaselineResult:
    texts: list[str]
    file_seconds: list[float]  # includes reading the file, and excludes loading the model
    process_seconds: float
    peak_bytes: int


def run_baseline(program: str, model: str, paths: Sequence[Path]) -> BaselineResult:
    """Transcribe `paths` with `program`, a key of `_SETUP_SCRIPTS`. `model` is a download id.

    whisper.cpp reads only 16 kHz WAV files.
    """
    python, weights = (
        (sys.executable, model)
        if program == "audiopy"
        else (_get_baseline_python(), _ensure_converted_weights(program, model))
    )
    result = run_process([python, "-c", _TIMING_SCRIPT.format(_SETUP_SCRIPTS[program]), weights, THREAD_COUNT, *paths])
    texts, file_seconds = json.loads(result.stdout.splitlines()[-1])
    return BaselineResult(texts, file_seconds, result.elapsed_seconds, result.peak_bytes)


def _get_baseline_python() -> str:
    return os.environ.get("AUDIOPY_PEER_PYTHON") or sys.exit("set AUDIOPY_PEER_PYTHON to the baselines' interpreter")


def _ensure_converted_weights(program: str, model: str) -> Path:
    source = Registry.default().resolve(ModelLoadRequest(model)).files["config"].parent
    if program == "whisper.cpp":
        return create_if_missing(
            WORK_DIRECTORY / f"{model}-q8_0.bin", lambda path: write_whisper_cpp_model(source, path)
        )

    def convert_to_ctranslate2(directory: Path) -> None:
        flags = ["--model", str(source), "--quantization", "int8", "--copy_files", "tokenizer.json", "--force"]
        subprocess.run(
            [_get_baseline_python(), "-m", "ctranslate2.converters.transformers", *flags, "--output_dir", directory],
            check=True,
        )

    return create_if_missing(WORK_DIRECTORY / f"{model}-ct2", convert_to_ctranslate2)
