"""Training a rectified flow: on arrays with a known distribution, and to speak."""

import shutil

import numpy as np
import pytest

import jaxspeech
from jaxspeech.audio import read_audio, write_audio
from jaxspeech.cli import main
from jaxspeech.data.batches import BatchPlan
from jaxspeech.data.corpus import read_array_corpus
from jaxspeech.data.preparation import prepare_features
from jaxspeech.data.prompted import PromptedBatches
from jaxspeech.data.store import FeatureStore
from jaxspeech.errors import InputError
from tests.helpers import DATA, SPEECH, assert_close, losses, normal, tone

MEANS, SPREAD = np.array([[-1.0, 1.0], [1.0, -1.0]]), 0.7
NETWORK = [
    f"model.network.{size}"
    for size in ("channels=32", "layers=1", "heads=2", "filter_channels=32", "condition_width=8")
]
QUICK = ["train.log_every=1", "train.warmup_steps=0", "train.learning_rate=0.01"]
TOY = [
    "reflow-upstream",
    *NETWORK,
    *QUICK,
    *("model.network.adaptive_norm=true", "model.network.scaled_time=true"),
    *("model.network.dropout=0", "model.style.channels=4", "model.condition_dropout=0.25"),
    *("model.phones=2", "model.latent_width=2", "model.bert_width=3"),
    *("data.crop_frames=8", "data.prompt_frames=2", "train.halve_every=150"),
]
VOICE = SPEECH / "wavs/synthetic-01.flac"


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    """A model of Gaussians whose mean the phone decides."""
    root, random = tmp_path_factory.mktemp("toy"), np.random.default_rng(0)
    for number in range(20):
        phones = random.integers(2, size=500)
        latent = MEANS[phones] + SPREAD * random.standard_normal((500, 2))
        bert = {"bert": np.zeros((500, 3), np.float16)} if number % 2 else {}
        np.savez(root / f"{number}.npz", phones=phones, latent=latent, **bert)
    assert main(["train", *TOY, f"data.path={root}", f"run_dir={root}/run", "train.steps=800"]) == 0
    return jaxspeech.load(root / "run")


def toy_draws(model, guidance):
    """`[phone, draws, 2]`."""
    phones = np.random.default_rng(1).integers(2, size=(512, 8))
    latent = model.generate(phones, None, MEANS[None], 16, guidance, "midpoint").latent
    return np.stack([latent[phones == phone][:1900] for phone in (0, 1)])


def exact_draws(guidance):
    """The same from the true velocities, those of one Gaussian and of the mixture of both."""
    x, means = np.array(normal(2, 1900, 2), float), MEANS[:, None, None]
    for t in np.linspace(1, 0, 200, endpoint=False):
        variance, offsets = (1 - t) ** 2 * SPREAD**2 + t**2, x - (1 - t) * means
        velocities = (t - (1 - t) * SPREAD**2) / variance * offsets - means
        weights = np.exp(-np.square(offsets).sum(-1, keepdims=True) / (2 * variance))
        mixed, own = (weights * velocities).sum(0) / weights.sum(0), velocities[[0, 1], [0, 1]]
        x -= (mixed + guidance * (own - mixed)) / 200
    return x


def test_training_recovers_the_distribution(toy):
    draws = toy_draws(toy, 1)
    np.testing.assert_allclose(draws.mean(1), MEANS, atol=0.1)
    np.testing.assert_allclose(draws.std(1), SPREAD, atol=0.07)


def test_guidance_moves_samples_as_the_exact_flow_does(toy):
    pushed = exact_draws(3).mean(1)
    assert (np.abs(pushed) > 1.4).all()
    np.testing.assert_allclose(toy_draws(toy, 3).mean(1), pushed, atol=0.2)
    np.testing.assert_allclose(toy_draws(toy, 0).mean(1), 0, atol=0.2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bert": normal(4, 3)}, "phones and bert differ in length: 5 and 4"),
        ({"phones": np.array([0, 1, 2, 1, 0])}, "the id 2"),
        ({"latent": normal(2, 5)}, "latent has shape"),
        ({"latent": np.full((5, 2), np.inf)}, "NaN or infinite"),
        ({"phone": np.zeros(5, int)}, "it holds phones, latent, phone"),
        ({"latent": np.array([None])}, "not a whole .npz file"),
    ],
)
def test_a_bad_utterance_is_named(run, tmp_path, changes, message):
    np.savez(tmp_path / "a.npz", **{"phones": np.zeros(5, int), "latent": normal(5, 2)} | changes)
    error = run("prepare", *TOY, f"data.path={tmp_path}", f"run_dir={tmp_path}/run", status=1)
    assert "a.npz" in error and message in error


@pytest.mark.parametrize("folder", ["ann", "."])
def test_a_prompt_never_shows_the_target(tmp_path, folder):
    """Each position holds its own number, and its clip's in the thousands."""
    (tmp_path / folder).mkdir(exist_ok=True)
    sizes = {"1": 2, "2": 9, "3": 90}
    for name in sizes:
        (tmp_path / folder / f"{name}.npz").touch()

    def extract(recording):
        return {"latent": 1000 * int(recording.path.stem) + np.arange(sizes[recording.path.stem])}

    store = prepare_features(tmp_path / "features", read_array_corpus(tmp_path), extract, {})
    batch = PromptedBatches(store, store.clips, BatchPlan(300, 0, 16, 8), "latent").at(1)
    assert batch["lengths"].min() > 0 < batch["prompt_lengths"].min()
    for crop, prompt in zip(batch["latent"], batch["prompt"], strict=True):
        assert set(crop[crop > 0]).isdisjoint(prompt)
        assert (crop[0] // 1000 == prompt[0] // 1000) == (folder == ".")


@pytest.mark.parametrize(
    ("recipe", "network"),
    [("diffnet-flow", [NETWORK[i] for i in (0, 1, 4)]), ("dit-diffusion", NETWORK)],
)
def test_either_network_learns_either_objective(run, tmp_path, recipe, network):
    clip, folder = tmp_path / "corpus/a.wav", tmp_path / "run"
    write_audio(clip, read_audio(VOICE, 22050)[:20000], 22050)
    sizes = "model.mel.bins=20", "data.crop_frames=16", "train.steps=1000"
    run("train", recipe, *network, *QUICK, *sizes, f"data.path={clip.parent}", f"run_dir={folder}")
    assert losses(folder)[-20:].mean() < 0.3 * losses(folder)[0]

    model, store = jaxspeech.load(folder), FeatureStore(folder / "features")
    stored = {name: array[None] for name, array in store.read(store.clips[0]).items()}
    mel = model.generate(stored["units"], stored["f0"], stored["volume"]).mel
    assert np.square(mel - stored["mel"]).mean() < 0.3 * stored["mel"].var()


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of a speaking run of format version 1, and of what it was made from."""
    for name in ("format_1_glow", "format_1_reflow"):
        shutil.copytree(DATA / name, tmp_path / name)
    monkeypatch.chdir(tmp_path / "format_1_reflow")


def test_format_1_opens_and_resumes(stored):
    result = jaxspeech.load("run").generate([[1, 1, 2, 3]], None, normal(1, 5, 8), seed=3)
    assert_close(result.latent, np.load("expected_latent.npy"))
    assert main(["train", "recipe.yaml", "train.steps=41"]) == 0
    assert len(losses("run")) == 41 and losses("run")[-1] < 0.7 * losses("run")[0]


def test_a_new_run_learns_and_speaks_without_its_sources(stored, run):
    run("train", "recipe.yaml", "run_dir=new")
    assert losses("new")[-5:].mean() < 0.7 * losses("new")[0]
    glow = jaxspeech.load("../format_1_glow/run")
    frames = glow.durations([glow.tokenizer("Hi ho").ids], speaker="bob").sum()
    shutil.rmtree("../format_1_glow")

    run("speak", "new", "Hi ho", "--prompt", VOICE, "--speaker", "bob", "-o", "hi.wav")
    assert len(read_audio("hi.wav", glow.config.mel.sample_rate)) == frames * glow.config.mel.hop
    model = jaxspeech.load("new")
    low, high = (jaxspeech.speak(model, "Hi", prompt=tone(hz, 0.3)).audio for hz in (100, 900))
    assert not np.allclose(low, high, atol=1e-4)


def test_speaking_mistakes_are_named(stored, run):
    write_audio("silence.wav", np.zeros(900), 8000)
    speak = "speak", "run", "Hi", "-o", "hi.wav"
    assert "--prompt" in run(*speak, status=1)
    assert "empty or silent" in run(*speak, "--prompt", "silence.wav", status=1)
    glow = "speak", "../format_1_glow/run", "Hi", "-o", "hi.wav"
    assert "takes no prompt" in run(*glow, "--prompt", VOICE, status=1)
    train = "train", "recipe.yaml", "run_dir=new"
    assert "There is no nowhere" in run(*train, "model.speech.durations=nowhere", status=1)
    assert "must be a Glow-TTS" in run(*train, "model.speech.durations=run", status=1)
    with pytest.raises(InputError, match="empty or silent"):
        jaxspeech.speak(jaxspeech.load("run"), "Hi", prompt=[])
