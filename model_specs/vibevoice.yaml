schema_version: 1
family: vibevoice
description: Microsoft's VibeVoice models, which speak in preset or cloned voices and transcribe with speakers
tasks: [asr, tts]

files:
  model: [config.json, "*.gguf"]
optional_files:
  tokenizer:
    names: [tokenizer.json, vocab.json, "*.gguf"]
    otherwise: {repository: Qwen/Qwen2.5-0.5B, revision: 060db6499f32faf8b98477b0a26969ef7d8b9987, files: [tokenizer.json]}

variants:
  realtime:
    task: tts
    options: [num_inference_steps, guidance_scale, solver, seed, max_tokens]
  cloning:
    task: tts
    options: [num_inference_steps, guidance_scale, solver, seed, max_tokens]
    defaults: {num_inference_steps: 10, guidance_scale: 1.3}
  asr:
    task: asr
    options: [context, sample_encoder, temperature, top_p, seed, max_tokens, audio_chunk_mode, audio_chunk_seconds]

options:
  num_inference_steps:
    type: int
    default: 5
    min: 1
    max: 500
    description: Diffusion steps for each frame of speech. The 1.5B takes 10 by default.
  guidance_scale:
    type: float
    default: 1.5
    min: 0
    max: 100
    description: How strongly speech follows its text and voice. The 1.5B takes 1.3 by default.
  solver:
    type: enum
    values: [dpmsolver++, sde-dpmsolver++]
    default: dpmsolver++
    description: The second adds fresh noise at each step.
  seed:
    type: int
    default: 42
    min: 0
    description: One seed gives one waveform, or one sampled transcript.
  max_tokens:
    type: int
    default: 0
    min: 0
    description: The most frames of speech (7.5 a second), or tokens of a chunk's transcript. 0 leaves it to the model.
  context:
    type: string
    default: ""
    max: 20000
    description: Names or terms that the recording may hold.
  sample_encoder:
    type: bool
    default: false
    description: Add noise to the acoustic encoder's mean, as Microsoft's demo does.
  temperature:
    type: float
    default: 0
    min: 0
    description: Above 0, a transcript's tokens are sampled.
  top_p:
    type: float
    default: 1
    min: 0
    max: 1
    description: Sample from the most probable tokens that together have this probability.
  audio_chunk_mode:
    type: enum
    values: [auto, none]
    default: auto
    description: Whether to split long audio into chunks.
  audio_chunk_seconds:
    type: float
    default: 3600
    min: 1
    description: The maximum duration of a chunk. Speakers are numbered anew in each.

packages:
  - id: vibevoice-realtime
    variant: realtime
    default: true
    megabytes: 2035
    repository: microsoft/VibeVoice-Realtime-0.5B
    revision: 6bce5f06044837fe6d2c5d7a71a84f0416bd57e4
    files: [config.json, model.safetensors]
  - id: vibevoice-1.5b
    variant: cloning
    megabytes: 5408
    repository: microsoft/VibeVoice-1.5B
    revision: c00898d257e6b46004e3e2866a47534085fb685a
    files: [config.json, model.safetensors.index.json]
  - id: vibevoice-asr
    variant: asr
    default: true
    megabytes: 17348
    repository: microsoft/VibeVoice-ASR
    revision: d0c9efdb8d614685062c04425d91e01b6f37d944
    files: [config.json, model.safetensors.index.json]

voices:
  url: https://raw.githubusercontent.com/microsoft/VibeVoice/e73d1e17c3754f046352014856a922f8208fb5d3/demo/voices/streaming_model/{name}.pt
  variant: realtime
  default: en-Carter_man
  git_hashes:
    de-Spk0_man: 740731426768eb1902ede9276c9e1f33fb8bd37f
    de-Spk1_woman: c67e669e718639e1d7e451330e3122eb8a0ac071
    en-Carter_man: 1d795ef667e6641eecb8b22452bb853b089bfdbe
    en-Davis_man: a259516c4d777016dbdc6ed925389cb35f2a6e4b
    en-Emma_woman: 9876ca31f3fad23cea06ea4b73bfea799c3c747b
    en-Frank_man: 2c37e82fc01855700bcf1f9389cc6ac11f54d789
    en-Grace_woman: 366bda87ee88da801999dd649d95f1f685cd63b5
    en-Mike_man: f02ef03fb2c325c2be20c4c3e83b41e0a423b5a4
    fr-Spk0_man: dcc72ffd49bf63b21ad49f895ea5fd8d46327b83
    fr-Spk1_woman: 48756ff630f80e29949489a46c8cb415249b24d8
    in-Samuel_man: 9338cb669b22a80f0c0a7ba5f15e7713ce4cf9c9
    it-Spk0_woman: c57fc61f6cec310ca4ad9bd303d8a50e1872d13f
    it-Spk1_man: 68b658e5a4f9b0010f9b634e041a97dc787e2577
    jp-Spk0_man: bf710af211e9df24bb05f39ab96e7b21a8fc151c
    jp-Spk1_woman: 4ea2def0b30b5cc61f2179be7fd29cafe85485dd
    kr-Spk0_woman: 42646663e0d9df5cc0fea69d2fc1e2004b933d1b
    kr-Spk1_man: c0eaafaeccac4d446a32dc2a12acf7bbb43c95d9
    nl-Spk0_man: edeb893336d1dc23e94ce6143350d5f0d0fec951
    nl-Spk1_woman: 5014702b1a9c0a6c87060c66b160dacff65b69f4
    pl-Spk0_man: f81b24ddd8d4bb00d71615fda399a1e2cf9e6356
    pl-Spk1_woman: a55ed5a5bdcb1b05ca2bc13c35ae226430b1025c
    pt-Spk0_woman: 0316c77f05f2bdadfb271acc4d8432f99e5b6eea
    pt-Spk1_man: db7ca1b664a5fe8a24c500c5128627853339ac35
    sp-Spk0_woman: 4b84fa25f8529a93b8486326413ec91e619ad651
    sp-Spk1_man: ec5698ae498246e1fdfc61d3b24bdecadbfb8149
