import numpy as np
import onnx
import onnxruntime
import pytest

import jaxspeech
from tests.helpers import assert_close, normal, random_model

CONTRACT = {
    "encoder": (
        {"hubert": "f1?U", "mel2ph": "i1?", "f0": "f1?", "volume": "f1?", "spk_mix": "f?S"},
        {"mel_pred": "f1H?"},
    ),
    "denoise": ({"noise": "f11M?", "time": "i1", "condition": "f1H?"}, {"noise_pred": "f11M?"}),
    "pred": (
        {"noise": "f11M?", "noise_pred": "f11M?", "time": "i1", "time_prev": "i1"},
        {"noise_pred_o": "f11M?"},
    ),
    "after": ({"x": "f11M?"}, {"mel_out": "f1M?"}),
    "diffusion": (
        {"condition": "f1H?", "noise": "f11M?", "pndm_speedup": "i1", "K_steps": "i1"},
        {"mel": "f1M?"},
    ),
}


class Host:
    """Runs the graphs as a singing program does."""

    def __init__(self, model, folder, **options):
        paths = jaxspeech.export(model, folder, "onnx", **options)
        self.paths = {path.stem.rpartition("_")[2]: path for path in paths}
        self.sessions = {part: onnxruntime.InferenceSession(p) for part, p in self.paths.items()}

    def __call__(self, part, *inputs):
        session = self.sessions[part]
        given = (np.array([x]) if isinstance(x, int) else x for x in inputs)
        names = (each.name for each in session.get_inputs())
        return session.run(None, dict(zip(names, given, strict=True)))[0]

    def plms(self, condition, x, speedup, depth):
        blends, history = {2: (3, -1), 3: (23, -16, 5), 4: (55, -59, 37, -9)}, []
        for t in reversed(range(0, depth, speedup)):
            to = max(t - speedup, 0)
            history = [self("denoise", x, t, condition), *history[:3]]
            if blend := blends.get(len(history)):
                noise = np.tensordot(np.float32(blend), history, 1) / sum(blend)
            else:
                trial = self("pred", x, history[0], t, to)
                noise = (history[0] + self("denoise", trial, to, condition)) / 2
            x = self("pred", x, noise, t, to)
        return self("after", x)


@pytest.fixture(scope="module")
def host(sovits, tmp_path_factory):
    return Host(sovits.model, tmp_path_factory.mktemp("onnx") / "voice")


def encoder_inputs(units, f0, volume, row):
    frames = units.shape[1]
    return units, np.arange(1, frames + 1)[None], f0, volume, np.eye(3, dtype="f")[[row] * frames]


def test_the_graphs_keep_upstreams_contract(host):
    letters = {1: "1", 20: "U", 3: "S", 16: "H", 24: "M", 0: "?"}
    kinds = {onnx.TensorProto.FLOAT: "f", onnx.TensorProto.INT64: "i"}

    def described(values):
        tensors = {each.name: each.type.tensor_type for each in values}
        return {
            name: kinds[x.elem_type] + "".join(letters[axis.dim_value] for axis in x.shape.dim)
            for name, x in tensors.items()
        }

    for part, (inputs, outputs) in CONTRACT.items():
        assert host.paths[part].name == f"voice_{part}.onnx"
        model = onnx.load(host.paths[part])
        onnx.checker.check_model(model)
        assert [(each.domain, each.version) for each in model.opset_import] == [("", 16)]
        assert list(described(model.graph.input).items()) == list(inputs.items())
        assert described(model.graph.output) == outputs


def test_a_plms_loop_over_the_graphs_gives_upstreams_mel(host, sovits):
    io = sovits.io
    for item, row in enumerate(io["speaker"]):
        given = (sovits.inputs[name][[item]] for name in ("units", "f0", "volume"))
        condition = host("encoder", *encoder_inputs(*given, row))
        assert_close(condition[0].T, io["cond"][item])
        start = io["noise"][item].T[None, None]
        assert_close(host.plms(condition, start, 10, 100)[0].T, io["mel_plms"][item])
        assert_close(host("diffusion", condition, start, 10, 100)[0].T, io["mel_plms"][item])


@pytest.mark.parametrize("frames, speedup", [(1, 50), (5, 7), (5, 100), (2000, 25)])
def test_the_graphs_run_at_any_length(frames, speedup, host, sovits):
    given = normal(1, frames, 20), 200 * abs(normal(1, frames)), abs(normal(1, frames)) / 2
    noise = normal(1, frames, 24)
    expected = sovits.model.generate(*given, 1, sampler="plms", speedup=speedup, noise=noise).mel
    state = host("encoder", *encoder_inputs(*given, 1)), noise.swapaxes(1, 2)[None]
    assert_close(host("diffusion", *state, speedup, 100).swapaxes(1, 2), expected)
    if speedup < 100:
        assert_close(host.plms(*state, speedup, 100).swapaxes(1, 2), expected)


def test_frames_choose_their_units_and_speakers(host, sovits):
    units, track, mix = normal(1, 2, 20), abs(normal(1, 4)), abs(normal(4, 3))
    actual = host("encoder", units, np.array([[2, 0, 1, 2]]), track, track, mix)
    for frame, unit in enumerate([units[0, 1], np.zeros(20), units[0, 0], units[0, 1]]):
        own = track[:, [frame]]
        expected = sovits.apply(unit[None, None], own, own, mix[[frame]], method="condition")
        assert_close(actual[0, :, frame], expected[0, 0])


def test_our_own_options_and_log10_are_exported(tmp_path):
    model = random_model(
        network={"channels": 128, "layers": 3, "condition_width": 6, "dilation_cycle": 3},
        conditioner={"unit_width": 4, "harmonics": True},
        diffusion={"timesteps": 20, "prediction": "clean", "k_step_max": 10, "spec_min": [-9] * 8},
    ).with_precision("bfloat16")
    host = Host(model, tmp_path / "out", name="my voice", log10=True)
    assert host.paths["after"].name == "my voice_after.onnx"
    assert "spk_mix" not in [each.name for each in host.sessions["encoder"].get_inputs()]
    assert_close(host("after", np.ones((1, 1, 8, 3), "f")), np.full((1, 8, 3), 2 * 0.434294))
