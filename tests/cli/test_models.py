"""`audiopy models` and failed downloads, against a fake hub on loopback."""

import hashlib
import http.server
import json
import re
import shutil
import threading
from pathlib import Path

import pytest

from cli_support import assert_one_line_failure, run_cli
from support import DECODER_FILE, DIGITS, ENCODER_FILE, PI, PI_TEXT, VIBEVOICE, resolve_package


class FakeHub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_file_headers()

    def do_GET(self):
        self.wfile.write(self.send_file_headers())

    def send_file_headers(self):
        self.server.requested_paths.append(self.path)
        match = re.fullmatch(r"/(.+)/resolve/(\w+)/(.+)", self.path)
        path = Path(self.server.repositories.get(match[1], "absent"), match[3])
        status = self.server.status or (200 if path.is_file() else 404)
        content = path.read_bytes() if status == 200 else b""
        self.send_response(status)
        self.send_header("X-Repo-Commit", match[2])
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", len(content))
        if self.server.error_code:
            self.send_header("X-Error-Code", self.server.error_code)
        self.end_headers()
        return content

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), FakeHub) as server:
        server.repositories = {
            "openai/whisper-tiny": resolve_package("whisper-tiny").files["config"].parent,
            "microsoft/VibeVoice-ASR-BitNet": DIGITS,
            "Qwen/Qwen2.5-0.5B": VIBEVOICE / "tokenizer",
        }
        server.requested_paths, server.status, server.error_code = [], None, None
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1500000000")  # too large for a socket
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def get_record(model_id):
    return next(
        record for record in json.loads(run_cli("models", "--json").stdout)["models"] if record["id"] == model_id
    )


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file() and path.stat().st_size > 1000]


def test_a_model_is_downloaded_listed_and_removed_with_its_quantized_copy(hub, tmp_path):
    assert (get_record("whisper-tiny")["installed"], get_record("whisper-tiny")["location"]) == (False, None)

    assert run_cli("models", "download", "whisper-tiny", "vibeasr", offline=False).returncode == 0
    assert run_cli("transcribe", PI, "--model", "whisper-tiny").stdout.startswith("3, 1, 4")
    record, (quantized_path,) = get_record("whisper-tiny"), list_files(tmp_path / "cache" / "audiopy")
    downloaded_bytes = sum(path.stat().st_size for path in Path(record["location"]).iterdir())
    assert record["download_bytes"] == round(downloaded_bytes, -6)
    assert record["disk_bytes"] == downloaded_bytes + quantized_path.stat().st_size
    assert re.search(rf"whisper-tiny +asr +yes .* 154 MB +194 MB +{record['location']}\n", run_cli("models").stdout)

    assert run_cli("models", "remove", "whisper-tiny").stderr == "audiopy: removed whisper-tiny (194 MB)\n"
    assert not quantized_path.exists()
    assert not (tmp_path / "hub" / "models--openai--whisper-tiny").exists()
    assert run_cli("transcribe", PI, "--model", "vibeasr").stdout == f"{PI_TEXT}\n"
    assert_one_line_failure(run_cli("models", "remove", "whisper-tiny"), "whisper-tiny: not installed")


def test_removing_keeps_the_files_of_other_programs(hub, tmp_path):
    run_cli("models", "download", "vibeasr", offline=False)
    unrelated_file = Path(shutil.copy(PI, get_record("vibeasr")["location"]))

    assert run_cli("models", "remove", "microsoft/VibeVoice-ASR-BitNet").returncode == 0
    assert list_files(tmp_path / "hub") == [unrelated_file]


def test_a_download_includes_the_shards_and_the_pinned_tokenizer(hub, tmp_path):
    repository = shutil.copytree(VIBEVOICE / "asr", tmp_path / "asr")
    (repository / "model.safetensors.index.json").write_text('{"weight_map": {"all": "model.safetensors"}}')
    hub.repositories["microsoft/VibeVoice-ASR"] = repository

    assert run_cli("models", "download", "vibevoice-asr", offline=False).returncode == 0
    assert run_cli("--inspect", "--model", "vibevoice-asr").returncode == 0
    assert all(re.search(r"/resolve/[0-9a-f]{40}/", path) for path in hub.requested_paths)


@pytest.mark.parametrize("subcommand", ["download", "remove"])
@pytest.mark.parametrize("name", ["whisper-huge", "demo/digits"])
def test_only_ids_and_repositories_are_downloaded_or_removed(subcommand, name):
    assert_one_line_failure(run_cli("models", subcommand, name), name, "whisper-large-v3")


@pytest.mark.parametrize(
    ("status", "error_code", "cause", "mentions_token"),
    [
        (403, None, "HTTP 403 Forbidden", True),
        (401, "GatedRepo", "HTTP 401 Unauthorized", True),
        (404, "RepoNotFound", "HTTP 404 Not Found", True),
        (404, "EntryNotFound", "HTTP 404 Not Found", False),
        (None, None, "HF_HUB_OFFLINE", False),
    ],
)
def test_a_failed_download_names_the_cause_and_all_the_files(hub, status, error_code, cause, mentions_token):
    hub.status, hub.error_code = status, error_code

    result = run_cli("transcribe", PI, "--model", "vibeasr", offline=not status)

    assert_one_line_failure(result, "microsoft/VibeVoice-ASR-BitNet", cause, DECODER_FILE, ENCODER_FILE)
    assert ("HF_TOKEN" in result.stderr) == mentions_token
    assert "connection" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["transcribe", PI, "--beam-size", 99], "beam_size must be"),
        (["transcribe", PI, "--language", "xx"], "language 'xx'"),
        (["transcribe", PI, "--hotwords", "x" * 200], "a hotword may have"),
        (["transcribe", PI, "--model", "vibevoice-realtime"], "cannot do asr"),
        (["transcribe", PI, "--model", VIBEVOICE / "asr", "--top-p", 2], "top_p must be"),
        (["speak", "Hello.", "--out", "-", "--request-option", "context=x"], "no option 'context'"),
        (["serve", "--port", 0, "--request-option", "beam=2"], "option 'beam'"),
        (
            ["serve", "--port", 0, "--model", "vibeasr", "--model", "whisper-tiny", "--request-option", "beam_size=0"],
            "beam_size",
        ),
    ],
)
def test_options_are_validated_before_any_download(hub, arguments, cause):
    assert_one_line_failure(run_cli(*arguments, offline=False), cause)
    assert not hub.requested_paths
