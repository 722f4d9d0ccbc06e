"""`init_from`, and the feature folders that users of so-vits-svc and DDSP-SVC have."""

import os
import shutil

import jax
import numpy as np
import pytest

import jaxspeech
from jaxspeech.audio import MelSpec
from jaxspeech.audio.mel import key_shifted_mel
from jaxspeech.randomness import frame_noise, row_keys
from jaxspeech.training.fine_tuning import inherited_params
from jaxspeech.training.prepare import prepare
from jaxspeech.training.recipe import load_recipe
from tests.helpers import DATA, assert_close, losses, normal
from tests.tiny import CORPUS, tiny

SOVITS = DATA / "sovits_diffusion/model_2000.pt"
MEL, F0, VOLUME = normal(6, 24) - 5, np.linspace(100, 150, 6), np.linspace(0.1, 0.2, 6)
UNITS = np.arange(80, dtype=np.float32).reshape(4, 20)  # What `soft.pt` holds, transposed.
STRETCHED = UNITS[[0, 0, 1, 2, 2, 3]]


def prepared(*arguments):
    return prepare(load_recipe(arguments[0], list(map(str, arguments[1:]))))


def started(*arguments):
    """The model that a run would start from."""
    data = prepared(*arguments)
    return data.task.model(inherited_params(data.task, data.source, 0))


def sovits_folder(root, speakers=("new",)):
    for speaker in speakers:
        (root / speaker).mkdir(parents=True)
        stem = root / speaker / "a.1.wav"
        shutil.copy(DATA / "torch_files/soft.pt", f"{stem}.soft.pt")
        np.save(f"{stem}.mel.npy", MEL)
        np.save(f"{stem}.f0.npy", np.asanyarray((F0, F0 > 0), dtype=object))
        np.save(f"{stem}.vol.npy", VOLUME)
        np.save(f"{stem}.aug_mel.npy", np.asanyarray((MEL + 1, -2.5), dtype=object))
        np.save(f"{stem}.aug_vol.npy", 2 * VOLUME)
    return root


def ddsp_folder(root):
    longer = {"units": STRETCHED, "f0": F0, "volume": VOLUME, "aug_vol": 2 * VOLUME}
    arrays = {name: np.concatenate([x, x[-1:]]) for name, x in longer.items()}
    for kind, array in (arrays | {"mel": MEL, "aug_mel": MEL + 1}).items():
        (root / "train" / kind / "12_ann").mkdir(parents=True)
        np.save(root / "train" / kind / "12_ann/a.wav.npy", array)
    np.save(root / "train/pitch_aug_dict.npy", {"12_ann\\a.wav": np.float64(-2.5)})
    return root


@pytest.mark.parametrize(("make", "speaker"), [(sovits_folder, "new"), (ddsp_folder, "12")])
def test_upstreams_feature_folders_are_read_as_they_are(make, speaker, tmp_path):
    settings = (
        f"init_from={SOVITS}",
        f"data.path={make(tmp_path / 'in')}",
        f"run_dir={tmp_path}/run",
    )
    store = prepared("diffusion-svc", *settings).store
    expected = {"mel": MEL, "units": STRETCHED, "f0": F0, "volume": VOLUME}
    expected |= {"augmented_mel": MEL + 1, "augmented_volume": 2 * VOLUME, "key_shift": [-2.5] * 6}
    features = store.read(store.clips[0])
    assert store.speakers == (speaker,) and features.keys() == expected.keys()
    for name, array in features.items():
        assert_close(array, expected[name], 1e-6)


def test_half_of_the_examples_are_the_augmented_copy(tmp_path):
    settings = f"init_from={SOVITS}", f"data.path={sovits_folder(tmp_path / 'in')}"
    recipe = "diffusion-svc", *settings, f"run_dir={tmp_path}/run"
    data, params = prepared(*recipe), started(*recipe).params
    batch = data.task.batches(data.store, data.clips, load_recipe("demo").batch_plan).at(
        1, range(1)
    )

    def by_hand(params, key):
        """The losses with the chosen copy, the plain one, and the augmented one."""
        module = data.task.model(params).module.bind({"params": params})
        noise = frame_noise(jax.random.fold_in(key, 1)[None], batch["mel"].shape)
        t, mask = np.floor(100 * batch["quantile"]), np.arange(32)[None] < 6

        def loss(mel, volume, shift):
            f0 = batch["f0"] * 2 ** (shift / 12)
            condition = module.condition(
                batch["units"], f0, volume, batch["speaker"], np.full(1, shift)
            )
            return module.loss(mel, condition, t, noise, mask)

        plain, shifted = (
            loss(batch["mel"], batch["volume"], 0),
            loss(batch["mel"] + 1, 2 * batch["volume"], -2.5),
        )
        return data.task.losses(params, batch, key[None], True)[0], plain, shifted

    chosen, plain, shifted = jax.jit(jax.vmap(by_hand, (None, 0)))(
        params, row_keys(jax.random.key(0), 200)
    )
    is_plain, is_shifted = (np.isclose(chosen, each, rtol=1e-5) for each in (plain, shifted))
    assert (is_plain | is_shifted).all() and 75 < is_shifted.sum() < 125


def test_key_shifted_mel():
    io = np.load(DATA / "nsf_hifigan/io.npz")
    for name, shift in zip(("up", "down"), io["keyshift"].tolist(), strict=True):
        mel = key_shifted_mel(io["signal"][0, :, 0], MelSpec(), shift)
        assert_close(mel, io[f"signal_mel_128_{name}"][0])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_bad_feature_files_are_named_and_nothing_in_them_runs(run, tmp_path):
    root = sovits_folder(tmp_path / "in")
    prepare = "prepare", "diffusion-svc", f"data.path={root}", f"run_dir={tmp_path}/run"
    assert "a.1.wav.mel.npy has shape [6, 24], but must be [frames, bins=128]" in run(
        *prepare, status=1
    )
    prepare = *prepare, f"init_from={SOVITS}"
    np.save(
        root / "new/a.1.wav.aug_mel.npy", np.asanyarray((Trap(str(tmp_path / "ran")), 1), object)
    )
    assert "aug_mel.npy must be an array of real numbers" in run(*prepare, status=1)
    assert not (tmp_path / "ran").exists()
    np.save(root / "new/a.1.wav.vol.npy", VOLUME[:3])
    assert "vol.npy has 3 frames, but its mel has 6" in run(*prepare, status=1)
    (root / "new/a.1.wav.f0.npy").unlink()
    assert "f0.npy: No such file" in run(*prepare, status=1)


def test_an_import_gains_a_speaker_and_resumes_without_its_source(sovits, run, tmp_path):
    known = sovits.model.config.conditioner.speakers
    source = shutil.copytree(SOVITS.parent, tmp_path / "source") / SOVITS.name
    data = sovits_folder(tmp_path / "in", ["new", known[1]])
    recipe = "diffusion-svc", f"init_from={source}", f"data.path={data}", f"run_dir={tmp_path}/run"
    model = started(*recipe)
    assert model.config.conditioner.speakers == (*known, "new")
    assert_close(model.generate(**sovits.inputs, steps=2).mel, sovits.generate(steps=2).mel, 1e-6)
    assert "do not fit init_from" in run("train", *recipe, "model.network.channels=8", status=1)

    quick = "train.batch_size=4", "data.crop_frames=6", "train.log_every=1"
    run("train", *recipe, *quick, "train.steps=2")
    shutil.rmtree(source.parent)
    run("train", *recipe, *quick, "train.steps=3")
    assert len(losses(tmp_path / "run")) == 3
    assert_close(
        jaxspeech.load(tmp_path / "run").params["network"]["input"]["kernel"],
        model.params["network"]["input"]["kernel"],
        1e-2,
    )


@pytest.mark.parametrize(
    ("source", "speaker"), [("format_1_glow/run", "bob"), ("glow_defaults/G_1.pth", None)]
)
def test_glow_gains_symbols_and_speakers_and_says_what_it_said(source, speaker, tmp_path):
    (tmp_path / "list.txt").write_text(f"{CORPUS}/a.flac|cy|zq%\n{CORPUS}/b.flac|di|ho")
    old = jaxspeech.load(DATA / source)
    settings = f"init_from={DATA / source}", f"data.path={tmp_path}/list.txt"
    new = started("glow-tts-small", *settings, f"run_dir={tmp_path}/run")
    assert new.config.text.symbols[: len(old.config.text.symbols)] == old.config.text.symbols
    assert "%" in set(new.config.text.symbols) - set(old.config.text.symbols)
    assert new.speakers == (*(old.speakers if speaker else ()), "cy", "di")
    assert_close(
        new.generate("hi ho", speaker or "di").mel, old.generate("hi ho", speaker).mel, 1e-5
    )


def test_a_speaking_flow_keeps_its_own_aligner(tmp_path):
    source = DATA / "format_1_reflow/run"
    model = started(
        "reflow-small", f"init_from={source}", f"data.path={CORPUS}", f"run_dir={tmp_path}"
    )
    assert model.config == jaxspeech.load(source).config


def test_a_source_of_another_family_is_refused(run, tmp_path):
    error = run("train", *tiny("wavenet", tmp_path, 1, f"init_from={SOVITS}"), status=1)
    assert "init_from is a diffusion model" in error
