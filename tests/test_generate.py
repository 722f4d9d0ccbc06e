"""The friendly layer: padding, seeds, speakers, and bad input."""

import dataclasses
import pickle

import jax
import numpy as np
import pytest

from jaxspeech.errors import InputError
from tests.helpers import assert_close, normal, random_model


@pytest.mark.parametrize("sampler", ["ddpm", "plms"])
def test_an_item_is_the_same_alone_and_in_a_padded_batch(sampler):
    model, lengths, seeds = random_model(), [70, 5, 33, 1, 64], [7, 8, 9, 10, 2**32 - 1]
    condition = normal(5, 80, 6)
    for row, length in zip(condition, lengths, strict=True):
        row[length:] = np.nan
    batch = model.generate(condition=condition, lengths=lengths, seed=seeds, sampler=sampler)
    assert batch.mel.shape == (5, 70, 8)
    assert batch.lengths.tolist() == lengths
    for mel, row, length, seed in zip(batch.mel, condition, lengths, seeds, strict=True):
        alone = model.generate(condition=row[None, :length], seed=seed, sampler=sampler)
        assert_close(mel[:length], alone.mel[0], 1e-5)
        assert not mel[length:].any()


def test_one_seed_gives_each_row_its_own_draws():
    model, condition = random_model(), normal(1, 9, 6).repeat(2, axis=0)
    first, again, other = (model.generate(condition=condition, seed=s).mel for s in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert np.abs(first[0] - first[1]).mean() > 1
    assert np.abs(first - other).mean() > 1


def test_speakers_by_name_row_and_mix(sovits):
    by_row = sovits.generate(speaker=[1, 2]).mel
    np.testing.assert_array_equal(sovits.generate(speaker=["bass", "tenor"]).mel, by_row)
    np.testing.assert_array_equal(sovits.generate(speaker={"bass": 1.0}).mel[0], by_row[0])
    mix = dict(zip(["alto", "bass", "tenor"], sovits.io["speaker_mix"], strict=True))
    assert_close(
        sovits.generate(speaker=mix).mel, sovits.model.generate(condition=sovits.io["cond_mix"]).mel
    )


def test_key_shift_reaches_the_conditioner(sovits):
    expected = sovits.model.generate(condition=sovits.io["cond_aug"]).mel
    assert_close(sovits.generate(key_shift=sovits.io["aug_shift"]).mel, expected)


def test_steps_and_speedup_name_the_same_run(sovits):
    for sampler in ("plms", "unipc"):
        by_steps = sovits.generate(sampler=sampler, steps=10, noise=sovits.io["noise"])
        assert_close(by_steps.mel, sovits.io[f"mel_{sampler}"])


def test_new_lengths_seeds_and_speakers_do_not_recompile(sovits, caplog):
    sovits.generate()
    with jax.log_compiles():
        for n in range(20, 30):
            cut = {name: sovits.inputs[name][:, :n] for name in ("units", "f0", "volume")}
            sovits.generate(**cut, seed=n, speaker={"alto": n / 30}, key_shift=n - 25)
    assert "Compiling" not in caplog.text


def test_weights_edited_in_place_are_used():
    model = random_model()
    model = dataclasses.replace(model, params=jax.device_put(model.params))
    before = model.generate(condition=normal(1, 9, 6)).mel
    model.params["network"]["stack"]["conv"]["kernel"] *= 2
    after = model.generate(condition=normal(1, 9, 6)).mel
    np.testing.assert_array_equal(
        after, dataclasses.replace(model).generate(condition=normal(1, 9, 6)).mel
    )
    assert not np.allclose(after, before)


def test_a_used_model_can_be_pickled(sovits):
    mel = sovits.generate().mel
    copy = pickle.loads(pickle.dumps(sovits.model))
    np.testing.assert_array_equal(copy.generate(**sovits.inputs).mel, mel)


def test_bfloat16_is_close_to_float32(sovits):
    mel = sovits.model.with_precision("bfloat16").generate(**sovits.inputs).mel
    assert mel.dtype == np.float32
    assert_close(mel, sovits.generate().mel, 1e-2)


def test_a_shallow_only_model_refuses_to_go_deeper():
    model = random_model(diffusion={"timesteps": 20, "k_step_max": 10})
    inputs = {"condition": normal(1, 9, 6), "mel": normal(1, 9, 8)}
    with pytest.raises(InputError, match=r"shallow-only.*lowest 10 of 20"):
        model.generate(condition=inputs["condition"])
    with pytest.raises(InputError, match=r"k_step_max.*to 10, not 11"):
        model.generate(**inputs, k_step=11)
    np.testing.assert_array_equal(
        model.generate(**inputs).mel, model.generate(**inputs, k_step=10).mel
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"speaker": "altto"}, "Unknown speaker 'altto'. Did you mean 'alto'.*alto, bass, tenor"),
        ({"speaker": 3}, "Unknown speaker 3.*from 0 to 2"),
        ({"speaker": -1}, "Unknown speaker -1"),
        ({"speaker": 1.5}, "Unknown speaker 1.5"),
        ({"speaker": None}, "several speakers.*alto"),
        ({"speaker": [0, 1, 2]}, "3 entries.*2 items"),
        ({"speaker": {}}, "mix is empty"),
        ({"speaker": {"alto": np.nan}}, "weight of speaker alto.*NaN"),
        ({"units": np.zeros((2, 20, 30))}, r"units has shape \[2, 20, 30\].*channels=20"),
        ({"units": np.zeros((30, 20))}, r"units has shape \[30, 20\]"),
        ({"units": np.zeros((2, 0, 20))}, r"units has shape \[2, 0, 20\]"),
        ({"units": "hello"}, "units must be an array"),
        ({"f0": np.zeros((2, 29))}, r"f0 has shape \[2, 29\].*time=30"),
        ({"f0": None}, "f0 is missing"),
        ({"f0": np.full((2, 30), -800.0)}, "f0 has negative values"),
        ({"volume": np.full((2, 30), np.inf)}, "volume holds NaN or infinite"),
        ({"noise": np.full((2, 30, 24), 1e300)}, "noise holds NaN or infinite"),
        ({"lengths": [30, 31]}, "lengths must be from 1 to 30"),
        ({"lengths": [1.5, 2.0]}, "lengths must be a whole number"),
        ({"seed": -1}, "seed must be from 0"),
        ({"sampler": "pndm"}, "Unknown sampler 'pndm'.*plms"),
        ({"steps": 0}, "steps must be from 1 to 100"),
        ({"steps": 5, "speedup": 2}, "not both"),
        ({"k_step": 50}, "needs both `mel` and `k_step`"),
        ({"mel": np.zeros((2, 30, 24))}, "needs both `mel` and `k_step`"),
        ({"mel": np.zeros((2, 30, 80)), "k_step": 50}, "mel has shape.*bins=24"),
        ({"condition": np.zeros((2, 30, 16))}, "no units, f0"),
    ],
)
def test_bad_input_gets_one_clear_error(sovits, changes, message):
    with pytest.raises(InputError, match=message):
        sovits.generate(**changes)
