schema_version: 1
family: parakeet
description: NVIDIA's Parakeet TDT, a conformer and transducer for 25 European languages (weights under CC BY 4.0)
tasks: [asr]

files:
  config: config.json
  tokenizer: tokenizer.json
  weights: [model.safetensors.index.json, model.safetensors, pytorch_model.bin.index.json, pytorch_model.bin]

options:
  language:
    type: string
    default: auto
    description: The spoken language's code or name. It selects the audio track and labels the result, but does not change the text.
  word_timestamps:
    type: bool
    default: false
    description: Also time each word.
  audio_chunk_seconds:
    type: float
    default: 15
    min: 1
    description: The maximum duration of a chunk, up to 40. In longer chunks than the default, the model skips sentences.
  precision:
    type: enum
    values: [int8, float]
    default: int8
    scope: load
    description: With float the checkpoint runs as it is, several times slower.

packages:
  # Parakeet TDT 0.6B v3 is by NVIDIA, under https://creativecommons.org/licenses/by/4.0/.
  - id: parakeet
    default: true
    megabytes: 2510
    repository: nvidia/parakeet-tdt-0.6b-v3
    revision: 541d1f99c6b0c3cd0b11a95167540bb8edefd82b
    files: [config.json, tokenizer.json, model.safetensors]
