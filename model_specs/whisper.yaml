schema_version: 1
family: whisper
description: OpenAI's Whisper, an encoder-decoder for 99 languages, from any Hugging Face checkpoint
tasks: [asr]

files:
  config: config.json
  generation: [generation_config.json, config.json]
  tokenizer: [tokenizer.json, vocab.json]
  weights: [model.safetensors.index.json, model.safetensors, pytorch_model.bin.index.json, pytorch_model.bin]

options:
  language:
    type: string
    default: auto
    description: The spoken language's code or name, such as de or German. With auto it is detected, also where it changes.
  translate:
    type: bool
    default: false
    description: Write English, whatever is spoken.
  initial_prompt:
    type: string
    default: ""
    max: 20000
    description: Text that each chunk is told it follows, to suggest spelling and style. Its last 150 tokens count.
  word_timestamps:
    type: bool
    default: false
    description: Also time each word.
  beam_size:
    type: int
    default: 1
    min: 1
    max: 10
    description: The number of beams. At 1 decoding is greedy.
  temperature:
    type: float
    default: 0
    min: 0
    description: Above 0, tokens are sampled, and there is no beam search.
  seed:
    type: int
    default: 42
    min: 0
    description: One seed gives one sampled transcript.
  max_tokens:
    type: int
    default: 448
    min: 1
    description: The most tokens to generate for one window. The model's 448 positions hold the prompt too.
  precision:
    type: enum
    values: [int8, float]
    default: int8
    scope: load
    description: With float the checkpoint runs as it is, several times slower.

packages:
  - id: whisper-tiny
    megabytes: 154
    repository: openai/whisper-tiny
    revision: 169d4a4341b33bc18d8881c4b69c2e104e1cc0af
    files: &files [config.json, generation_config.json, tokenizer.json, model.safetensors]
  - id: whisper-base
    megabytes: 293
    repository: openai/whisper-base
    revision: e37978b90ca9030d5170a5c07aadb050351a65bb
    files: *files
  - id: whisper-small
    default: true
    recommended: true
    megabytes: 969
    repository: openai/whisper-small
    revision: 973afd24965f72e36ca33b3055d56a652f456b4d
    files: *files
  - id: whisper-medium
    megabytes: 3058
    repository: openai/whisper-medium
    revision: abdf7c39ab9d0397620ccaea8974cc764cd0953e
    files: *files
  - id: whisper-large-v3
    megabytes: 3090
    repository: openai/whisper-large-v3
    revision: 06f233fe06e710322aca913c1bc4249a0d71fce1
    files: *files
  - id: whisper-turbo
    megabytes: 1621
    repository: openai/whisper-large-v3-turbo
    revision: 41f01f3fe87f28c78e2fbf8b568835947dd65ed9
    files: *files
