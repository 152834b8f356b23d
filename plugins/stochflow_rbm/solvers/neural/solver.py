"""The `neural` solver: its options, and the training loop."""

import os
import time
from typing import TYPE_CHECKING, Any

import attrs
import torch
from tqdm.auto import tqdm

from stochflow.errors import InputError
from stochflow.io.files import PathLike
from stochflow.registry import instance
from stochflow.validation import checked, positive, whole
from stochflow_rbm.bar import residual
from stochflow_rbm.checks import require_solvable, switch
from stochflow_rbm.laws.fitted import FittedLaw
from stochflow_rbm.solvers.base import Solver
from stochflow_rbm.solvers.neural.checkpoint import Checkpoint
from stochflow_rbm.solvers.neural.law import CheckedLaw
from stochflow_rbm.solvers.neural.problem import Problem, units
from stochflow_rbm.solvers.neural.readout import read_out
from stochflow_rbm.solvers.neural.training import Training, cosine

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

MAX_DIMENSION = 128
MAX_COMPONENTS = 32


def _components(name: str, value: Any) -> int:
    if whole(name, value) > MAX_COMPONENTS:
        raise InputError(f"{name} must be at most {MAX_COMPONENTS}, got {value!r}")
    return int(value)


def _path(name: str, value: Any) -> PathLike | None:
    if not isinstance(value, str | os.PathLike | None):
        raise InputError(f"{name} must be the name of a file, got {value!r}")
    return value


def _device(name: str, value: Any) -> torch.device:
    try:
        torch.Generator(value)
        return torch.empty(0, device=value).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        cause = str(error).splitlines()[0].split(". ")[0]
        raise InputError(f"{name} {value!r} cannot be used ({cause}); try 'cpu'") from error


@attrs.frozen(kw_only=True)
class Neural(Solver):
    """Learns log φ_0 and every log φ_k by the method of Dai and Zhang, arXiv 2607.08091.

    - `components` couples the coordinates: the law is a mixture of that many products. With 1 it
      has the published form, which holds independent coordinates only.
    - `steps` updates of `batch` points are taken, unless the budget ends first.
    - `cold_start` keeps the product form's rates out of the network's units.
    - `check` is the solver that the error bars are measured against. It never changes a value.
    - `checkpoint` is a file to resume from, saved every `checkpoint_every` seconds and at the end.
    - `progress` shows a bar on standard error; by default, if that is a terminal.
    """

    components: int = checked(_components, 8)
    steps: int = checked(whole, 10_000)
    batch: int = checked(whole, 128)
    learning_rate: float = checked(positive, 0.01)
    cold_start: bool = checked(switch, False)
    check: str | Solver = "auto"
    device: str | torch.device = checked(_device, "cpu")
    checkpoint: PathLike | None = checked(_path, None)
    checkpoint_every: float = checked(positive, 60.0)
    progress: bool | None = None

    def solve(self, rbm: "RBM", *, rtol: float, budget: float, seed: int) -> CheckedLaw:
        deadline = time.monotonic() + 0.95 * budget
        require_solvable("neural", rbm.Sigma, MAX_DIMENSION)
        problem = Problem(rbm, units(rbm, cold_start=self.cold_start), torch.device(self.device))
        training, checkpoint = Training(problem, self.components, self.batch, seed), None
        if self.checkpoint is not None:
            settings = {"components": self.components, "cold_start": self.cold_start, "seed": seed}
            checkpoint = Checkpoint(self.checkpoint, rbm, settings)
            checkpoint.resume(training)
        # The check runs first, so that a model it refuses costs no training.
        reference = instance("rbm-solver", self.check).solve(
            rbm, rtol=max(rtol, 1e-3), budget=budget / 4, seed=seed
        )
        self._train(training, checkpoint, deadline)
        transform = read_out(training.network, problem, rbm.push_rates)
        evidence: dict[str, float | str] = {
            "updates": f"{training.step} of {self.steps}",
            "residual": residual(rbm, transform, seed=seed),
            "checked by": reference.method,
        }
        return CheckedLaw(rbm, FittedLaw(rbm, transform, "neural"), reference, "neural", evidence)

    def _train(self, training: Training, checkpoint: Checkpoint | None, deadline: float) -> None:
        saved = now = time.monotonic()
        # Weights are noisy at a high rate, so the rate also falls as the time runs out.
        fade = max(0.25 * (deadline - now), 1e-9)
        hidden = None if self.progress is None else not self.progress
        with tqdm(
            desc="neural", total=self.steps, initial=training.step, unit="update", disable=hidden
        ) as bar:
            while training.step < self.steps:
                share = cosine(training.step, self.steps) * min(1, max(0, deadline - now) / fade)
                loss = training.update(self.learning_rate * share)
                bar.update()
                if training.step % 200 == 0:  # reading from the device makes the host wait for it
                    training.require_finite()
                    bar.set_postfix(loss=f"{loss.item():.1e}", refresh=False)
                if (now := time.monotonic()) >= deadline:
                    break
                if checkpoint and now - saved >= self.checkpoint_every:
                    checkpoint.save(training)
                    saved = now
        training.require_finite()
        if checkpoint:
            checkpoint.save(training)
