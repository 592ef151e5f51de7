import numpy as np

from tests.workloads.librispeech import case


class Case(case.Case):
    slow = (
        "librispeech_deepspeech-jax",
        "librispeech_deepspeech_tanh-jax",
        "librispeech_deepspeech_no_resnet-jax",
        "librispeech_deepspeech_norm_and_spec_aug-jax",
    )
    renamed = (
        ("Subsample_0/Conv2dSubsampling_0", "subsample/conv1"),
        ("Subsample_0/Conv2dSubsampling_1", "subsample/conv2"),
        ("Subsample_0", "subsample"),
        ("Dense_0", "lin"),
        ("^LayerNorm_0", "ln"),
        ("LayerNorm_0", "normalization_layer"),
        ("BatchNorm_0/scale", "BatchNorm_0/weight"),
        ("BatchNorm_0", "bn_normalization_layer"),
        ("BatchRNN_", "lstms/"),
        ("FeedForwardModule_", "ffns/"),
        ("cell/(.)./kernel", r"weight_\1h_l0"),
        ("cell/../bias", "bias_ih_l0"),
        ("LSTM_0/LSTM/LSTMSequenceEncoder_0/(.*)", r"lstm/\1"),
        ("LSTM_0/LSTM/LSTMSequenceEncoder_1/(.*)", r"lstm/\1_reverse"),
    )

    def for_pytorch(self, leaves):
        found = super().for_pytorch(leaves)
        biases = (name for name in found if "bias_ih" in name)
        return found | {name.replace("_ih", "_hh"): np.zeros_like(found[name]) for name in biases}
