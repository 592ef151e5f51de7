from tests.workloads.librispeech import case


class Case(case.Case):
    slow = (
        "librispeech_conformer-jax",
        "librispeech_conformer_attention_temperature-jax",
        "librispeech_conformer_layernorm-jax",
        "librispeech_conformer_gelu-jax",
    )
    renamed = (
        ("Subsample_0/Conv2dSubsampling_0", "subsample/conv1"),
        ("Subsample_0/Conv2dSubsampling_1", "subsample/conv2"),
        ("Subsample_0/Dense_0", "subsample/linear"),
        ("^Dense_0", "lin"),
        ("ConformerBlock_", "conformers/"),
        (r"Dense_(\d)", lambda found: f"Dense_{int(found[1]) + 1}"),
        (r"FeedForwardModule_(\d)", lambda found: f"ff{int(found[1]) + 1}"),
        ("ConvolutionBlock_0/Dense_", "conv/lin"),
        ("ConvolutionBlock_0", "conv"),
        ("Dense_", "linear"),
        ("Conv_0", "conv1"),
        ("BatchNorm_0", "bn"),
        ("LayerNorm_0", "ln"),
        ("MultiHeadedSelfAttention_0", "mhsa"),
        ("MultiHeadDotProductAttention_0", "self_attention"),
        ("QueryScaler_0", "qs"),
        ("query|key|value", "in_proj"),
        ("/out/", "/out_proj/"),
    )
