"""A replicate's generator is the one that NumPy's `SeedSequence` gives."""

import pickle

import numpy as np
import pytest

from raysweep.model.seeds import ReplicateSeed


@pytest.mark.parametrize("key", [(0, 0), (1, 2**32 - 1), (3141592653, 271828182)])
@pytest.mark.parametrize("counter", [0, 1, 255, 256, 10**6 + 3, 2**32 - 1])
def test_generator_equals_that_of_seed_sequence(key, counter):
    sequence = np.random.SeedSequence(np.array([*key, counter], dtype=np.uint32))
    actual, expected = (
        np.random.Generator(np.random.SFC64(seed))
        for seed in (ReplicateSeed(key, counter), sequence)
    )
    assert actual.random(3).tolist() == expected.random(3).tolist()
    for _ in range(2):  # Each call spawns other children.
        assert actual.spawn(2)[1].random() == expected.spawn(2)[1].random()
    seed = actual.bit_generator.seed_seq
    assert seed.generate_state(5).tolist() == sequence.generate_state(5).tolist()
    assert seed.entropy.tolist() == sequence.entropy.tolist()
    assert pickle.loads(pickle.dumps(actual)).random() == expected.random()
