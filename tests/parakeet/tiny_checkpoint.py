"""A seeded checkpoint in the layout of Hugging Face's Parakeet TDT."""

import json

import numpy as np

from support import sample_normal, write_safetensors

HIDDEN_SIZE, INTERMEDIATE_SIZE, HEAD_COUNT, LAYER_COUNT, KERNEL_SIZE = 64, 128, 2, 2, 9
N_MELS, CHANNEL_COUNT, DECODER_SIZE, DURATIONS = 32, 16, 48, [0, 1, 2, 3, 4]
MERGES = [["▁", "a"], ["▁", "b"], ["a", "b"], ["▁", "C"], ["▁a", "b"], ["▁", "d"], ["c", "d"]]
TOKENS = ["<unk>", "<|nospeech|>", *map("".join, MERGES), *"▁abcdC7.,?"]
BLANK_ID = len(TOKENS)


def sample_tensors(seed, *, has_biases):
    rng, tensors = np.random.default_rng(seed), {}

    def add_layer(name, *shape, bias=has_biases):
        tensors[f"{name}.weight"] = sample_normal(rng, *shape) / np.float32(np.prod(shape[1:]) ** 0.5)
        if bias:
            tensors[f"{name}.bias"] = 0.2 * sample_normal(rng, shape[0])

    def add_norm(name):
        tensors[f"{name}.weight"], tensors[f"{name}.bias"] = 0.2 * sample_normal(rng, 2, HIDDEN_SIZE) + [[1], [0]]

    for index in (0, 2, 5):
        add_layer(f"encoder.subsampling.layers.{index}", CHANNEL_COUNT, 1, 3, 3, bias=True)
    for index in (3, 6):
        add_layer(f"encoder.subsampling.layers.{index}", CHANNEL_COUNT, CHANNEL_COUNT, 1, 1, bias=True)
    add_layer("encoder.subsampling.linear", HIDDEN_SIZE, CHANNEL_COUNT * N_MELS // 8, bias=True)
    for block in (f"encoder.layers.{index}" for index in range(LAYER_COUNT)):
        for name in ("feed_forward1", "feed_forward2"):
            add_layer(f"{block}.{name}.linear1", INTERMEDIATE_SIZE, HIDDEN_SIZE)
            add_layer(f"{block}.{name}.linear2", HIDDEN_SIZE, INTERMEDIATE_SIZE)
        for name in "qkvo":
            add_layer(f"{block}.self_attn.{name}_proj", HIDDEN_SIZE, HIDDEN_SIZE)
        add_layer(f"{block}.self_attn.relative_k_proj", HIDDEN_SIZE, HIDDEN_SIZE, bias=False)
        for name in "uv":
            tensors[f"{block}.self_attn.bias_{name}"] = sample_normal(rng, HEAD_COUNT, HIDDEN_SIZE // HEAD_COUNT)
        add_layer(f"{block}.conv.pointwise_conv1", 2 * HIDDEN_SIZE, HIDDEN_SIZE, 1)
        add_layer(f"{block}.conv.depthwise_conv", HIDDEN_SIZE, 1, KERNEL_SIZE)
        add_layer(f"{block}.conv.pointwise_conv2", HIDDEN_SIZE, HIDDEN_SIZE, 1)
        add_norm(f"{block}.conv.norm")
        tensors[f"{block}.conv.norm.running_mean"] = 0.2 * sample_normal(rng, HIDDEN_SIZE)
        tensors[f"{block}.conv.norm.running_var"] = rng.uniform(0.2, 2, HIDDEN_SIZE)
        tensors[f"{block}.conv.norm.num_batches_tracked"] = np.array(1000, np.int64)
        for name in ("feed_forward1", "self_att", "conv", "feed_forward2", "out"):
            add_norm(f"{block}.norm_{name}")
    add_layer("encoder_projector", DECODER_SIZE, HIDDEN_SIZE, bias=True)
    tensors["decoder.embedding.weight"] = 3 * sample_normal(rng, BLANK_ID + 1, DECODER_SIZE)
    for suffix in ("ih_l0", "hh_l0", "ih_l1", "hh_l1"):
        tensors[f"decoder.lstm.weight_{suffix}"] = 0.3 * sample_normal(rng, 4 * DECODER_SIZE, DECODER_SIZE)
        tensors[f"decoder.lstm.bias_{suffix}"] = 0.2 * sample_normal(rng, 4 * DECODER_SIZE)
    add_layer("decoder.decoder_projector", DECODER_SIZE, DECODER_SIZE, bias=True)
    tensors["decoder.decoder_projector.weight"] *= 4
    add_layer("joint.head", BLANK_ID + 1 + len(DURATIONS), DECODER_SIZE, bias=True)
    # A constant component of the joint's input would select one token throughout.
    tensors["encoder.subsampling.linear.weight"] -= tensors["encoder.subsampling.linear.weight"].mean(1, keepdims=True)
    tensors["encoder.subsampling.linear.weight"] *= 8
    tensors["joint.head.weight"] -= tensors["joint.head.weight"].mean(axis=1, keepdims=True)
    tensors["joint.head.bias"][BLANK_ID] += 0.5
    return tensors


def write_checkpoint(directory, tensors, *, scale_input=False):
    encoder_config = {
        "hidden_size": HIDDEN_SIZE,
        "intermediate_size": INTERMEDIATE_SIZE,
        "num_attention_heads": HEAD_COUNT,
        "num_hidden_layers": LAYER_COUNT,
        "conv_kernel_size": KERNEL_SIZE,
        "num_mel_bins": N_MELS,
        "subsampling_conv_channels": CHANNEL_COUNT,
        "subsampling_factor": 8,
        "scale_input": scale_input,
    }
    config = {
        "model_type": "parakeet_tdt",
        "encoder_config": encoder_config,
        "vocab_size": BLANK_ID + 1,
        "blank_token_id": BLANK_ID,
        "decoder_hidden_size": DECODER_SIZE,
        "num_decoder_layers": 2,
        "durations": DURATIONS,
    }
    tokenizer = {"model": {"type": "BPE", "vocab": {token: i for i, token in enumerate(TOKENS)}, "merges": MERGES}}
    directory.mkdir(exist_ok=True)
    (directory / "config.json").write_text(json.dumps(config))
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer))
    write_safetensors(directory / "model.safetensors", tensors)
    return directory
