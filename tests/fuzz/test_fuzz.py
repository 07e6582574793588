"""The fuzzer's samples are valid, and a quick share of its damage is borne."""

from contextlib import suppress

import pytest

import ksim
from tests.fuzz.mutations import damaged, load
from tests.fuzz.samples import SAMPLES


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_loads_and_damage_to_it_raises_only_input_errors(name, tmp_path):
    sample = SAMPLES[name]
    load(sample, sample.text, tmp_path)
    for seed in range(5):
        with suppress(ksim.InputError):
            load(sample, damaged(sample.text, seed), tmp_path)
