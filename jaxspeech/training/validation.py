"""Validation: a loss on fixed batches with fixed noise, and which steps did best on it."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxspeech.data.batches import Batches
from jaxspeech.models.base import Params
from jaxspeech.training.step import Stepper


@dataclasses.dataclass
class Validator:
    stepper: Stepper
    batches: Batches
    rows: range  # This host's.
    keep_best: int
    losses: dict[int, float]  # By step.

    @staticmethod
    def losses_in(lines: Sequence[Mapping[str, Any]]) -> dict[int, float]:
        return {
            line["step"]: line["val_loss"] for line in lines if line.get("val_loss") is not None
        }

    def validate(self, step: int, params: Params) -> float:
        stepper = self.stepper
        errors, counts = np.sum(
            [
                np.asarray(stepper.validation_sums(params, stepper.layout.place(batch), index))
                for index, batch in enumerate(self.batches.for_validation(self.rows))
            ],
            axis=0,
        )
        if math.isfinite(loss := float((errors / counts).sum())):
            self.losses[step] = loss
        return loss

    def best_steps(self) -> list[int]:
        return sorted(self.losses, key=self.losses.__getitem__)[: self.keep_best]
