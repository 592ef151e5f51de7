"""Byte-pair encoding in integers alone, so that no library's version can change the pieces."""

import collections
import itertools
from collections.abc import Mapping


def learn(counts: Mapping[bytes, int], size: int) -> tuple[list[bytes], dict[bytes, list[int]]]:
    """Returns at most `size` pieces, and each word as positions in their list.

    The pieces are the bytes that occur, and then the merges of the most frequent neighbours. Of
    equally frequent pairs, the one with the later pieces is merged.

    Args:
        counts: How often each word occurs. With a count of 0 it is encoded, but not learnt from.
        size: The size of the vocabulary.
    """
    alphabet = sorted(set(b"".join(counts)))
    pieces = [bytes([byte]) for byte in alphabet]
    # A word is a string with one character for each piece, so that `replace` merges a pair.
    positions = {byte: position for position, byte in enumerate(alphabet)}
    spelt = {word: word.decode("latin-1").translate(positions) for word in counts}
    frequency: dict[str, int] = collections.defaultdict(int)
    holders: dict[str, set[bytes]] = collections.defaultdict(set)

    def tally(word: bytes, count: int) -> None:
        for first, second in itertools.pairwise(spelt[word]):
            frequency[first + second] += count
            holders[first + second].add(word)

    for word, count in counts.items():
        tally(word, count)
    while len(pieces) < size:
        most, pair = max(zip(frequency.values(), frequency, strict=True), default=(0, ""))
        if not most:
            break
        for word in [word for word in holders[pair] if pair in spelt[word]]:
            tally(word, -counts[word])
            spelt[word] = spelt[word].replace(pair, chr(len(pieces)))
            tally(word, counts[word])
        pieces.append(pieces[ord(pair[0])] + pieces[ord(pair[1])])
    return pieces, {word: list(map(ord, text)) for word, text in spelt.items()}
