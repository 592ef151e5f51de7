"""The plan of blocks, which needs no framework."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.submissions.shampoo import blocks
from tests.algorithms.driver import Golden


def test_shapes_and_owners_are_the_reference_ones():
    facts = Golden("shampoo_point1_adam_graft").facts
    every = blocks.single_blocks(blocks.cut(facts["shapes"].values(), 4))
    for tensor, name in enumerate(facts["shapes"]):
        own = [block for block in every if block.tensor == tensor]
        assert list(own[0].merged_shape) == facts["merged_shapes"][name]
        assert [list(block.block_shape) for block in own] == facts["block_shapes"][name]
    for ranks, owners in facts["block_owner_by_group_size"].items():
        assert blocks.owners(every, int(ranks), 4) == owners


@pytest.mark.parametrize(
    ("shape", "merged", "count", "preconditioned"),
    [
        ((), (1,), 1, True),
        ((1, 1), (1,), 1, True),
        ((64, 3, 7, 7), (192, 49), 1, True),
        ((256, 128, 3, 3), (256, 384, 3), 1, True),
        ((512, 1, 1, 2), (1024,), 1, True),
        ((32000, 1024), (32000, 1024), 32, True),
        ((999_999, 2), (999_999, 2), 977, True),
        ((1_000_000, 2), (1_000_000, 2), 2, False),
        ((4_194_304, 128), (4_194_304, 128), 8, False),
    ],
)
def test_published_block_size(shape, merged, count, preconditioned):
    every = blocks.single_blocks(blocks.cut([shape], 1024))
    assert len(every) == count
    assert {(b.merged_shape, b.preconditioned) for b in every} == {(merged, preconditioned)}


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.integers(1, 9), max_size=4), st.integers(2, 12))
def test_every_element_is_in_one_block(shape, max_dim):
    regions = blocks.cut([shape], max_dim)
    for parts in (regions, blocks.single_blocks(regions)):
        covered = np.zeros(shape, int).reshape(parts[0].merged_shape)
        for part in parts:
            assert max(part.block_shape) <= max_dim
            assert covered[part.slices].size == part.size
            covered[part.slices] += 1
        assert (covered == 1).all()


def test_a_plan_of_millions_of_blocks_is_refused():
    with pytest.raises(InputError, match=r"max_preconditioner_dim is 2.*8,192,000 blocks"):
        blocks.cut([(32000, 1024)], 2)
