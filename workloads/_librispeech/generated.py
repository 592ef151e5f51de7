"""The minis' data: generated speech in a toy language, in integer arithmetic alone.

A letter sounds as three tones. A word is two letters, which other words have too, and follows the
last one without a pause. Speakers differ in pitch, loudness, noise and pace.
"""

import numpy as np

from algorithmic_efficiency.data.prepare.subwords import Tokenizer
from algorithmic_efficiency.data.writer import Writer

from . import MINI_SAMPLES, SAMPLE_RATE_HZ, raw_files

_UTTERANCES = {"train": 384, "validation": 128, "test": 32}
_TONES_HZ = {
    "K": (500, 1900, 5200),
    "M": (300, 1200, 3100),
    "N": (300, 1500, 3600),
    "P": (600, 1500, 4200),
    "S": (1500, 4200, 6400),
    "T": (900, 2600, 4200),
    "A": (750, 1200, 2600),
    "E": (500, 2200, 3600),
    "I": (300, 2600, 5200),
    "O": (400, 900, 6400),
    "U": (400, 1900, 3100),
}
_CONSONANTS, _VOWELS = "KMNPST", "AEIOU"
_WORDS = [consonant + vowel for consonant in _CONSONANTS for vowel in _VOWELS]
# Three special pieces, the letters and the space, and each consonant after a space. With pieces
# for whole words, CTC emits only blanks for a number of steps that varies widely with the seed.
_VOCAB_SIZE = 3 + len(_TONES_HZ) + 1 + len(_CONSONANTS)


def _wave(phase: np.ndarray) -> np.ndarray:
    """Approximates a sine by two parabolas, with period SAMPLE_RATE_HZ and peak 1,000."""
    centred = phase % SAMPLE_RATE_HZ - SAMPLE_RATE_HZ // 2
    return centred * (SAMPLE_RATE_HZ // 2 - np.abs(centred)) // SAMPLE_RATE_HZ


def _speak(random: np.random.RandomState) -> tuple[np.ndarray, str]:
    numbers = random.randint(len(_WORDS), size=random.randint(3, 6))
    words = [_WORDS[number] for number in numbers]
    letters = "".join(words)
    pitch_percent, loudness, noise = random.randint([88, 1, 100], [113, 5, 3000])
    durations = random.randint(800, MINI_SAMPLES // 10, len(letters))
    hertz = np.array([_TONES_HZ[letter] for letter in letters], np.int64) * pitch_percent // 100
    strengths = random.randint(1, 3, hertz.shape).repeat(durations, axis=0)
    tones = _wave(hertz.repeat(durations, axis=0).cumsum(axis=0)) * strengths
    audio = loudness * tones.sum(axis=1) + random.randint(-noise, noise + 1, len(tones))
    return audio.astype(np.int16), " ".join(words)


def make(output: Writer) -> None:
    random = np.random.RandomState(0)
    kept: dict[str, raw_files.Kept] = {split: [] for split in _UTTERANCES}
    for split, count in _UTTERANCES.items():
        for number in range(count):
            audio, text = _speak(random)
            output.append("audio", audio)
            kept[split].append((f"{number:04}", len(audio), text))
    tokenizer = Tokenizer.train((text for _, _, text in kept["train"]), _VOCAB_SIZE, "bpe")
    raw_files.write_labels(output, tokenizer, {split: [split] for split in kept}, kept)
    tokenizer.save(output, with_model=False)
