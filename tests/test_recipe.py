import pytest

from jaxspeech.errors import ConfigError
from jaxspeech.training.recipe import load_recipe, shipped_recipes


@pytest.mark.parametrize("name", shipped_recipes())
def test_shipped_recipes_survive_a_windows_editor(name, tmp_path):
    text = shipped_recipes()[name].read_text().replace("\n", "\r\n")
    (tmp_path / "recipe.yaml").write_bytes(text.encode("utf-8-sig"))
    assert load_recipe(tmp_path / "recipe.yaml") == load_recipe(name)


def test_overrides_take_their_field_s_type():
    overrides = ["run_dir=007", "data.path=no", "train.learning_rate=1e-4", "train.steps=1_000"]
    recipe = load_recipe(
        "demo", [*overrides, "data.validation=[01, b]", "train.max_grad_norm=null"]
    )
    assert (recipe.run_dir, recipe.data.path, recipe.data.validation) == ("007", "no", ("01", "b"))
    assert (recipe.train.learning_rate, recipe.train.steps) == (1e-4, 1000)
    assert recipe.train.max_grad_norm is None


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.step=5", "unknown key train.step. Did you mean 'steps'"),
        ("trian.steps=5", "unknown key trian. Did you mean 'train'"),
        ("model.mel.hops=5", "unknown key model.mel.hops. Did you mean 'hop'"),
        ("model.network.chanels=5", "unknown key model.network.chanels. Did you mean 'channels'"),
        ("model.family=difusion", "model.family is 'difusion'. Did you mean 'diffusion'"),
        ("model.precision=half", "model.precision is 'half'.*bfloat16"),
        ("model.mel.fmax=16000", r"in model.mel, fmax \(16000\)"),
        ("model.diffusion.spec_min=3", "spec_min must lie below"),
        ("train.steps=0", "train.steps is '0'.*greater than 0"),
        ("train.learning_rate=nan", "train.learning_rate is 'nan'"),
        ("train=5", "train must be a section"),
        ("run_dir.x=5", "run_dir is a value"),
        ("train.steps", "write it as key=value"),
    ],
)
def test_bad_settings_are_named(override, message):
    with pytest.raises(ConfigError, match=message):
        load_recipe("demo", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a config"),
        ("a: [", "cannot be read"),
        ("run_dir: x", "data is missing"),
        ("run_dir: x\nrun_dir: y", "run_dir.* twice"),
    ],
)
def test_bad_files_are_named(tmp_path, text, message):
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(ConfigError, match=f"recipe.yaml.*{message}"):
        load_recipe(tmp_path / "recipe.yaml")
