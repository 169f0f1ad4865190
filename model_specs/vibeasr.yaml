schema_version: 1
family: vibeasr
description: Microsoft's VibeVoice-ASR-BitNet, an int8 speech encoder before a ternary Qwen2 decoder
tasks: [asr]

files:
  lm_weights: vibeasr-lm-i2_s-embed-q6_k.gguf
  vae_weights: vibeasr-vae-encoder-i8_s.gguf

options:
  output_format:
    type: enum
    values: [text, json]
    default: text
    description: What to ask the model for. With json it adds times and speakers, but may return nothing.
  context:
    type: string
    default: ""
    max: 20000
    description: Names or terms to put into the prompt. They can also derail the model.
  max_tokens:
    type: int
    default: 1024
    min: 1
    description: The most tokens to generate for one chunk of audio.
  temperature:
    type: float
    default: 0
    min: 0
    description: Above 0, tokens are sampled. At 0 decoding is greedy.
  top_p:
    type: float
    default: 0.9
    min: 0
    max: 1
    description: Sample from the most probable tokens that together have this probability.
  seed:
    type: int
    default: 42
    min: 0
    description: One seed gives one sampled transcript.
  audio_chunk_seconds:
    type: float
    default: 30
    min: 1
    description: The maximum duration of a chunk. Beyond some 35 s the model is reported to loop or stop early.

packages:
  - id: vibeasr
    default: true
    megabytes: 1696
    repository: microsoft/VibeVoice-ASR-BitNet
    revision: 66e78021ab8f5f06133d1ab421ba4d348bda97c9
    files: [vibeasr-lm-i2_s-embed-q6_k.gguf, vibeasr-vae-encoder-i8_s.gguf]
