import pytest

import audiopy
from audiopy import OptionError
from audiopy.backend import Device, choose_device, devices
from cli_support import assert_one_line_failure, parse_output, run_cli
from support import DIGITS, PI, PI_TEXT


@pytest.fixture
def fake_backends(monkeypatch):
    """Replaces the backends' libraries, initially with those of a build without GPUs."""
    backends = {"portable": devices.list_backends()["portable"]}
    monkeypatch.setattr(devices, "_load_backend", backends.get)
    return backends


@pytest.mark.parametrize("backend", ["cuda", "metal"])
def test_the_error_for_a_missing_backend_gives_the_build_command(fake_backends, backend):
    with pytest.raises(OptionError, match=rf"-DGGML_{backend.upper()}=ON.* pip install \.$"):
        audiopy.load(DIGITS, backend=backend)


def test_a_backend_without_a_gpu_is_an_error_and_auto_logs_a_warning(fake_backends, caplog):
    fake_backends["cuda"] = []

    with pytest.raises(OptionError, match="finds no GPU"):
        choose_device("cuda")
    assert choose_device("auto") is None
    assert "running on the CPU" in caplog.text


def test_auto_selects_a_gpu_if_there_is_one_and_otherwise_the_cpu(fake_backends, caplog):
    assert choose_device("auto") is None
    fake_backends["cuda"] = [Device("cuda", index, "a GPU", None) for index in range(2)]

    assert [str(choose_device("auto", index)) for index in range(2)] == ["cuda:0", "cuda:1"]
    assert not caplog.records


def test_the_cpu_starts_no_driver(monkeypatch):
    monkeypatch.delattr(devices, "_load_backend")

    assert audiopy.load(DIGITS).device is None


@pytest.mark.parametrize(
    ("backend", "index", "message"),
    [("tpu", 0, "no backend 'tpu'"), ("cpu", 1, "no device 1"), ("portable", 1, "no device 1"), ("cpu", -1, "least 0")],
)
def test_an_unknown_backend_or_device_is_rejected(backend, index, message):
    with pytest.raises(OptionError, match=message):
        audiopy.load(DIGITS, backend=backend, device=index)


def test_the_command_line_lists_and_uses_a_device(device):
    arguments = "--task", "asr", "--model", DIGITS, "--audio", PI, "--threads", 1, "--backend", device.backend

    listed = [line.split()[:2] for line in run_cli("--list-devices").stdout.splitlines()]

    assert ["cpu", "0"] in listed
    assert [device.backend, "0"] in listed
    assert parse_output(run_cli(*arguments, "--device", 0))["text_output"] == PI_TEXT
    assert_one_line_failure(run_cli(*arguments, "--device", 99), "no device 99")
