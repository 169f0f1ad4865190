name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      runner:
        description: The Linux runner for the real weights, with 30 GB of free disk and 24 GB of memory
        required: true

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    # The slow tier takes its browser and its cross-compiler from Debian, and its Arm Python from conda-forge.
    container: python:3.14-bookworm
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        tier: ["", thorough]
    steps:
      - uses: actions/checkout@v5
      - run: git config --global --add safe.directory '*' # the checkout belongs to the runner's user
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run ${{ matrix.tier }}

  macos:
    runs-on: macos-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: .ci/run

  wheels:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-latest, ubuntu-24.04-arm, macos-latest]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: pip install cibuildwheel && cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.runner }}
          path: dist/*.whl

  real-weights:
    if: github.event_name == 'workflow_dispatch'
    runs-on: ${{ inputs.runner }}
    timeout-minutes: 180
    env:
      # The tests load these ids, which downloads them.
      AUDIOPY_VIBEASR_DIR: vibeasr
      AUDIOPY_VIBEVOICE_ASR: vibevoice-asr
      AUDIOPY_LIBRISPEECH_CLIP: LibriSpeech/test-clean/6930/75918/6930-75918-0000.flac
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - shell: bash
        run: curl -fsSL https://www.openslr.org/resources/12/test-clean.tar.gz | tar -xz "$AUDIOPY_LIBRISPEECH_CLIP"
      - run: ./run pytest -k "real_checkpoint or real_models"
