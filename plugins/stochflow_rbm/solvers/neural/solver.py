"""The `neural` solver: its options, and the training loop."""

import bisect
import contextlib
import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
import torch
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from stochflow.errors import InputError
from stochflow.io.files import PathLike
from stochflow.registry import instance
from stochflow.validation import checked, positive, whole
from stochflow_rbm.bar import residual
from stochflow_rbm.checks import require_solvable, switch
from stochflow_rbm.laws.fitted import FittedLaw
from stochflow_rbm.solvers.base import Solver
from stochflow_rbm.solvers.neural.chain.training import ChainTraining
from stochflow_rbm.solvers.neural.checkpoint import Checkpoint
from stochflow_rbm.solvers.neural.law import CheckedLaw
from stochflow_rbm.solvers.neural.published.training import PublishedTraining
from stochflow_rbm.solvers.neural.training import Training
from stochflow_rbm.work import Budget

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

MAX_DIMENSION = 128
COMPONENTS, MAX_COMPONENTS = 5, 32
MAX_COEFFICIENTS = 32_768  # d · components², which keeps the Jacobian below 0.6 GB
CHECK_SHARE = 0.25  # of the budget


def units(rbm: "RBM", *, cold_start: bool) -> np.ndarray:
    """The length that counts as one, for each coordinate.

    A cold start measures every coordinate by its own noise over one common time, that of the
    slowest coordinate, so the network has to learn how the rates differ.
    """
    noise = np.sqrt(np.diag(rbm.Sigma))
    return noise * (rbm.product_means / noise).max() if cold_start else rbm.product_means


def _steps(name: str, value: Any) -> int | None:
    return None if value is None else whole(name, value)


def _components(name: str, value: Any) -> int | None:
    if value is None:
        return None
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
    """Learns φ_0 and every φ_k with a network, after the method of Dai and Zhang, arXiv 2607.08091.

    - `components` couples the coordinates: the law is a product of matrices of that size. With 1
      it is the published method, which holds independent coordinates only. The default is 5, or
      what the checkpoint has.
    - `steps` updates are taken, or as many as the budget has room for. The default is 1,400 to
      5,000, or 10,000 for the published method. `batch` and `learning_rate` are for Adam's updates.
    - `cold_start` keeps the product form's rates out of the network's units.
    - `check` is the solver that the error bars are measured against. It never changes a value.
    - `checkpoint` is a file to resume from, saved every `checkpoint_every` seconds and at the end.
    - `progress` shows a bar on standard error; by default, if that is a terminal.
    """

    components: int | None = checked(_components, None)
    steps: int | None = checked(_steps, None)
    batch: int = checked(whole, 128)
    learning_rate: float = checked(positive, 0.01)
    cold_start: bool = checked(switch, False)
    check: str | Solver = "auto"
    device: str | torch.device = checked(_device, "cpu")
    checkpoint: PathLike | None = checked(_path, None)
    checkpoint_every: float = checked(positive, 60.0)
    progress: bool | None = None

    def solve(self, rbm: "RBM", *, rtol: float, budget: float, seed: int) -> CheckedLaw:
        require_solvable("neural", rbm.Sigma, MAX_DIMENSION)
        checkpoint = None if self.checkpoint is None else Checkpoint(self.checkpoint, rbm)
        training = self._training(rbm, seed, checkpoint)
        work, steps = Budget(budget), self.steps or training.default_steps
        # The check runs first, so that a model it refuses costs no training.
        with work.lending_time():
            reference = instance("rbm-solver", self.check).solve(
                rbm, rtol=max(rtol, 1e-3), budget=CHECK_SHARE * budget, seed=seed
            )
        work.charge(reference.evidence, CHECK_SHARE * budget)
        with _one_thread():
            self._train(training, self._affordable(training, steps, work), checkpoint, work)
            transform = training.transform()
        evidence: dict[str, float | str] = {
            "updates": f"{training.step} of {steps}",
            "residual": residual(rbm, transform, seed=seed),
            "checked by": reference.method,
            **work.evidence(),
        }
        return CheckedLaw(rbm, FittedLaw(rbm, transform, "neural"), reference, "neural", evidence)

    def _training(self, rbm: "RBM", seed: int, checkpoint: Checkpoint | None) -> Training:
        """A new network, or the checkpoint's. A mixture from 0.2.0 goes on as a mixture."""
        stored = checkpoint.settings if checkpoint else {}
        components = self.components or stored.get("components", COMPONENTS)
        is_chain = stored.get("chain", components > 1)
        if is_chain and rbm.dimension * components**2 > MAX_COEFFICIENTS:
            most = int((MAX_COEFFICIENTS / rbm.dimension) ** 0.5)
            raise InputError(
                f"components must be at most {most} for {rbm.dimension} coordinates, "
                f"got {components}"
            )
        form = ChainTraining if is_chain else PublishedTraining
        scale, device = units(rbm, cold_start=self.cold_start), torch.device(self.device)
        training = form(rbm, scale, components, self.batch, seed, device)
        if checkpoint:
            settings = {"components": components, "cold_start": self.cold_start, "seed": seed}
            checkpoint.resume(training, settings | {"chain": is_chain})
        return training

    def _affordable(self, training: Training, steps: int, work: Budget) -> int:
        """The update at which to end. Only the host's speed is known, so a GPU plans for all."""
        if torch.device(self.device).type != "cpu" or steps <= training.step:
            return steps
        ends = range(training.step + 1, steps + 1)
        return ends[max(bisect.bisect(ends, work.left, key=training.work) - 1, 0)]

    def _train(
        self, training: Training, steps: int, checkpoint: Checkpoint | None, work: Budget
    ) -> None:
        saved, hidden = time.monotonic(), None if self.progress is None else not self.progress
        work.spend(training.work(max(steps, training.step)))
        with tqdm(
            desc="neural", total=steps, initial=training.step, unit="update", disable=hidden
        ) as bar:
            while training.step < steps:
                loss = training.advance(steps, self.learning_rate)
                bar.update()
                if training.step % 200 == 0:  # reading from the device makes the host wait for it
                    training.require_finite()
                    bar.set_postfix(loss=f"{loss.item():.1e}", refresh=False)
                if training.step < steps and work.is_overdue():
                    break
                if checkpoint and (now := time.monotonic()) - saved >= self.checkpoint_every:
                    checkpoint.save(training)
                    saved = now
        training.require_finite()
        if checkpoint:
            checkpoint.save(training)


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """Training amplifies rounding, which would otherwise depend on the number of threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(limits=1, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(before)
