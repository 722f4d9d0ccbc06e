"""The programs for hardware that is not here: lowered, or compiled for simulated devices."""

import functools
import json
import math
import re
import sys

import jax
import numpy as np
import pytest

import jaxspeech
from jaxspeech.models.denoising.objective import Run
from jaxspeech.models.registry import task_for
from jaxspeech.models.wavenet.stepper import initial_state
from jaxspeech.ops.backend import lowering_for
from jaxspeech.sampling.flow import STAGES
from jaxspeech.sampling.names import SAMPLERS
from jaxspeech.training.costs import count_flops, estimate
from jaxspeech.training.layout import Layout
from jaxspeech.training.recipe import load_recipe
from jaxspeech.training.step import Stepper
from tests.helpers import DATA, normal, random_model
from tests.tiny import RECIPES, finish, start, tiny

COLLECTIVE = re.compile(
    r"= (.*?) (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(?:-start)?\("
)


def traced_step(family, platform, *settings):
    name, *overrides = tiny(family, "unused", 1, "data.most_frames=64", *settings)
    recipe = load_recipe(name, overrides)
    task, layout = (
        task_for(recipe.model),
        Layout.over(jax.devices(), recipe.mesh.fsdp, recipe.train.accumulation),
    )
    stepper = Stepper(recipe.train, task, layout)
    with lowering_for(platform):
        return (
            recipe,
            task,
            stepper.compiled_step.trace(
                *stepper.step_arguments(task.batch_shapes(recipe.batch_plan))
            ),
        )


def assert_lowers(traced):
    for platform in ("tpu", "cuda"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "stablehlo.while" in text and not re.search("callback|infeed|outfeed|lapack", text)


def traced(function):
    with lowering_for("tpu"):
        return jax.jit(function).trace()


@pytest.mark.parametrize("family", RECIPES)
def test_a_train_step_lowers(family):
    assert_lowers(traced_step(family, "tpu", "mesh.fsdp=2", "train.accumulation=2")[2])


@pytest.mark.parametrize("sampler", [*SAMPLERS, *STAGES])
def test_a_sampler_lowers(sampler):
    flow = {
        "objective": "flow",
        "network": {"kind": "dit", "channels": 8, "heads": 1, "layers": 1, "condition_width": 6},
    }
    model = random_model(sampling={"sampler": sampler}, **(flow if sampler in STAGES else {}))
    given = normal(1, 7, 6), jax.random.key(0)[None], Run(sampler=sampler, steps=4)
    assert_lowers(traced(lambda: model.module.bind({"params": model.params}).sample(*given)))


def test_wavenets_sampler_and_the_alignment_search_lower():
    model = jaxspeech.load(DATA / "wavenet_softmax/step-200.pdparams")
    given = initial_state(model.config, 1), normal(1, 16, 7), None, normal(1, 16, 2), 1.0
    assert_lowers(
        traced(lambda: model.module.bind({"params": model.params}).stepper().sample(*given))
    )
    assert_lowers(
        traced(functools.partial(jaxspeech.maximum_path, normal(2, 3, 9), np.ones((2, 3, 9))))
    )


def compiled_facts(family, *settings):
    """The bytes that each kind of collective gives, and memory, as compiled and as estimated."""
    recipe, task, step = traced_step(family, "tpu", "train.batch_size=64", *settings)
    compiled, sizes = step.lower().compile(), {}
    for shapes, kind in COLLECTIVE.findall(compiled.as_text()):
        axes = (filter(None, each.split(",")) for each in re.findall(r"\[([0-9,]*)\]", shapes))
        sizes[kind] = sizes.get(kind, 0) + sum(4 * math.prod(map(int, each)) for each in axes)
    facts = {"collectives": sizes, "state": compiled.memory_analysis().output_size_in_bytes}
    facts["weights"] = sum(
        4 * x.size for x in jax.tree.leaves(task.model_type.param_shapes(task.config))
    )
    if settings:
        expected = estimate(task, recipe, jax.device_count())
        facts |= {"expected_state": expected.state, "expected_collectives": expected.collectives}
    return facts


@pytest.fixture(scope="module")
def on_64_devices():
    (status,), (output,) = finish([start([], 64, ("-m", __name__))])
    assert status == 0, output
    return json.loads(output.splitlines()[-1])


@pytest.mark.parametrize("family", RECIPES)
def test_a_data_parallel_step_sends_only_gradients_and_scalars(on_64_devices, family):
    facts = on_64_devices[family]
    assert facts["collectives"].keys() == {"all-reduce"}
    # Biases that are added together have one gradient, which is sent once.
    assert 0.95 * facts["weights"] < facts["collectives"]["all-reduce"] <= facts["weights"] + 32


@pytest.mark.parametrize("fsdp", [4, 64])
def test_the_state_shrinks_with_fsdp_as_estimated(on_64_devices, fsdp):
    facts = on_64_devices[str(fsdp)]
    assert facts["state"] == pytest.approx(5 * facts["weights"] / fsdp, rel=0.05)
    assert facts["state"] == pytest.approx(facts["expected_state"], rel=0.05)
    sent, expected = facts["collectives"], facts["expected_collectives"]
    assert sent["all-gather"] == expected["all-gather"]
    assert fsdp * sent["reduce-scatter"] == pytest.approx(expected["reduce-scatter"], rel=0.01)
    assert sent["all-reduce"] == pytest.approx(expected.get("all-reduce", 0), rel=0.01, abs=200)


def test_flops_count_every_turn_of_a_loop():
    def twice(x):
        x, _ = jax.lax.scan(lambda x, _: (x @ normal(5, 5), None), x, length=7)
        return jax.lax.conv(x[None], normal(4, 3, 2), (1,), "VALID")

    assert count_flops(jax.make_jaxpr(twice)(normal(3, 5))) == 7 * 2 * 3 * 5 * 5 + 2 * 16 * 6


def test_info_gives_a_recipes_costs(run):
    printed = run("info", "demo", "--devices", 64, "mesh.fsdp=8", "train.batch_size=100")
    assert re.search(r"rows +2\nmemory .*\narithmetic .*GFLOP\ncollectives all-gather", printed)
    assert "does not divide the 6 devices" in run(
        "info", "demo", "--devices", 6, "mesh.fsdp=4", status=1
    )


if __name__ == "__main__":
    WIDE = [f"model.network.{size}=128" for size in ("channels", "condition_width")]
    results = {family: compiled_facts(family) for family in RECIPES}
    results |= {
        n: compiled_facts("diffusion", *WIDE, "model.mel.bins=64", f"mesh.fsdp={n}")
        for n in (4, 64)
    }
    json.dump(results, sys.stdout)
