"""Reads upstream's `config.yaml`, whose words mean different things in different projects."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxspeech.errors import ConfigError, suggest
from jaxspeech.interop.checkpoint import Checkpoint
from jaxspeech.interop.upstream_config import ConfigSource, UpstreamConfig
from jaxspeech.settings import read_mapping

log = logging.getLogger(__name__)

CONFIG_NAME = "config.yaml"
SOVITS, DDSP, DIFFUSION_SVC = "so-vits-svc", "DDSP-SVC", "Diffusion-SVC"

_SHARED_METHODS = {"pndm": "plms", "ddim": "ddim", "unipc": "unipc", "dpm-solver++": "dpm-solver++"}
_DPM_SOLVER = {SOVITS: "dpm-solver-multistep", DDSP: "dpm-solver++", DIFFUSION_SVC: "dpm-solver++"}
# Our mel settings, by their names in an NSF-HiFiGAN config.
VOCODER_FIELDS = {"n_fft": "n_fft", "window": "win_size", "fmin": "fmin", "fmax": "fmax"}


def samplers_by_method(project: str) -> dict[str, str]:
    """Our name for each value of `infer.method`. Of two with one meaning, the last is native."""
    return _SHARED_METHODS | {"dpm-solver": _DPM_SOLVER[project]}


class SvcConfig(UpstreamConfig):
    @property
    def project(self) -> str:
        if "spk" in self.values or self.get("data.training_files"):
            return SOVITS
        marks = "data.units_forced_mode", "model.use_speaker_encoder"
        return DIFFUSION_SVC if any(self.get(mark) is not None for mark in marks) else DDSP

    def speakers(self, rows: int) -> list[str]:
        """Names by row. A row without one goes by the number that its project knows it by."""
        first_id = 0 if self.project == SOVITS else 1
        named = self.get("spk") or {}
        if not isinstance(named, Mapping):
            raise ConfigError(f"{self.source}: spk must map each speaker's name to a row.")
        names: dict[int, str] = {}
        for name, row in named.items():
            if row not in range(rows) or row in names:
                raise ConfigError(
                    f"{self.source}: spk gives {name!r} row {row!r}, but each speaker needs a row "
                    f"of its own from 0 to {rows - 1}."
                )
            names[row] = str(name)
        unnamed = "row {}" if any(name.isdigit() for name in names.values()) else "{}"
        return [names.get(row, unnamed.format(row + first_id)) for row in range(rows)]

    def sampling(self) -> dict[str, Any]:
        """The `infer` section in our terms."""
        if self.get("infer") is None:
            return {}
        method, speedup = self.get("infer.method"), self.get("infer.speedup")
        methods = samplers_by_method(self.project)
        if method is None or speedup in (0, 1):
            return {"sampler": "ddpm", "speedup": 1}
        if method not in list(methods):
            raise ConfigError(
                f"{self.source}: infer.method is {method!r}. {suggest(str(method), methods)}"
            )
        log.info("%s's infer.method %r is the sampler %r.", self.project, method, methods[method])
        return {"sampler": methods[method]} | ({} if speedup is None else {"speedup": speedup})

    def mel(self, bins: int, checkpoint: Path) -> dict[str, Any]:
        """The mel spec. Upstream keeps most of it with the vocoder, and not in this config."""
        rate, hop = self.require("data.sampling_rate"), self.require("data.block_size")
        if not (isinstance(rate, int) and isinstance(hop, int)):
            raise ConfigError(f"{self.source}: sampling_rate and block_size must be whole numbers.")
        spec = {"sample_rate": rate, "hop": hop, "bins": bins}
        if self.get("vocoder.n_fft"):  # Our exports say it themselves.
            return spec | {ours: self.require(f"vocoder.{k}") for ours, k in VOCODER_FIELDS.items()}
        folder = Path(str(self.get("vocoder.ckpt")).replace("\\", "/")).parent
        for path in named_files(folder.name and str(folder / "config.json"), checkpoint):
            vocoder = UpstreamConfig(read_mapping(path), path)
            stated = [vocoder.get(key) for key in ("sampling_rate", "hop_size", "num_mels")]
            if stated == [rate, hop, bins]:
                log.info("The mel's FFT size and band come from %s.", path)
                return spec | {ours: vocoder.require(key) for ours, key in VOCODER_FIELDS.items()}
        log.info(
            "Found no vocoder config that fits; assuming NSF-HiFiGAN's usual FFT size and band."
        )
        return spec | {"n_fft": 4 * hop, "window": 4 * hop, "fmax": min(16000, rate / 2)}


def named_files(named: str | None, near: Path) -> Iterator[Path]:
    """A config's paths start from its project's root: above the model, or the working folder."""
    roots = [*near.absolute().parents, Path.cwd()] if named else []
    return filter(Path.is_file, (root / str(named).replace("\\", "/") for root in roots))


def find_config(checkpoint: Checkpoint, given: ConfigSource) -> SvcConfig | None:
    """The config that was given, else the one inside a `.ptc` bundle, else the one beside it."""
    bundled = checkpoint.extras.get("diff_config_dict")
    if given is None and isinstance(bundled, dict):
        log.warning("Taking the diffusion model of this bundle, and leaving out its Naive model.")
        return SvcConfig(bundled, f"the config in {checkpoint.path}")
    if given is None and not checkpoint.path.with_name(CONFIG_NAME).is_file():
        return None
    return SvcConfig.beside(checkpoint.path, CONFIG_NAME, given)
