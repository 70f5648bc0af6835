"""The spill's objectives: what each one trains, and the bundle that runs it."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..bundle import Case
from ..layers import AnyModule
from ..sampler import renoise
from ..spill.energy import SpillPool
from ..spill.episodes import Episodes
from ..spill.export import Deployed, Tables, afresh, carried, channel_tables, check_inputs, export_bundle
from ..spill.flow_matching import algorithm1_loss, field, flow_loss, prior_loss
from ..spill.network import PathFlow
from ..spill.recipe import ONE_MACHINE, Recipe
from ..spill.stages import simulated
from . import asynchronous, autoregressive, diffusion, future_controls
from .budget import PRIOR_SHARE, Budget, sized_like
from .diffusion import Denoiser
from .one_step import MeanFlow, consistency_loss, meanflow_loss

RECIPE = ONE_MACHINE

Loss = Callable[[AnyModule, Episodes, int], Tensor]
"""From a network, the data and the size of a batch."""

TUNING_RATE = 1e-3
"""The learning rate from a prior on, for an objective that has none of its own."""
CONSISTENCY_RATE = 3e-4
ALGORITHM1_SHARE = 0.02
"""Of SBFM's second half."""


class Spill:
    def __init__(self, budget: Budget, level: float | None) -> None:
        self.run, self.budget, self.second_half = budget.run, budget, budget.share(1 - PRIOR_SHARE)
        recipe = RECIPE.scaled(self.run.effort)
        self.recipe = replace(recipe, renoise=level or recipe.renoise)
        self.batch = recipe.prior.batch
        self.data = Episodes(simulated(self.run, recipe, "observation"), recipe.history, recipe.horizon)

    def flow(self) -> Tables:
        return afresh(Deployed(self._flow("flow")), self.recipe)

    def diffusion(self) -> Tables:
        return afresh(Deployed(self._denoiser("diffusion")), self.recipe) | diffusion.TABLES

    def sbfm(self) -> Tables:
        return self._from_flow(self.recipe)

    def no_memory(self) -> Tables:
        return self._from_flow(replace(self.recipe, renoise=1.0))

    def sbfm_diffusion(self) -> Tables:
        prior = self._denoiser("half-diffusion", PRIOR_SHARE)
        recipe = replace(self.recipe, renoise=diffusion.straight_level(self.recipe.renoise))
        update = Denoiser(self._energy_trained("sbfm-diffusion", prior.flow, self.data, recipe))
        return carried(Deployed(prior), Deployed(update), self.recipe) | diffusion.TABLES

    def algorithm1(self) -> Tables:
        return self._tuned("algorithm1", partial(algorithm1_loss, data=self.data, recipe=self.recipe))

    def true_pairs(self) -> Tables:
        def loss(update: PathFlow, _: PathFlow) -> Tensor:
            at, level = self.data.draw(self.batch, first_tick=1), self.recipe.renoise
            last = self.data.future(at.later(-1))
            return flow_loss(update, self.data, at, renoise(last, torch.randn_like(last), level), level)

        return self._tuned("true-pairs", loss)

    def consistency(self) -> Tables:
        teacher, data = self.half_flow(), self.data
        student = copy.deepcopy(teacher)

        def loss() -> Tensor:
            at = data.draw(self.batch)
            fields = field(student, data, at), field(teacher, data, at)
            return consistency_loss(*fields, data.future(at), self.recipe.prior_steps)

        self.second_half.train("consistency", student, loss, CONSISTENCY_RATE)
        return {"prior": {"network": Deployed(student), "steps": 1}}

    def meanflow(self) -> Tables:
        network, data = MeanFlow(self.half_flow()).to(self.run.device), self.data

        def loss() -> Tensor:
            at = data.draw(self.batch)
            return meanflow_loss(network, data.future(at), data.context(at), at.tick)

        self.second_half.train("meanflow", network, loss, TUNING_RATE)
        return {"prior": {"network": Deployed(network), "steps": 1}}

    def asynchronous(self) -> Tables:
        build = partial(asynchronous.StaggeredFlow, self.recipe)
        network = self._trained("asynchronous", build, asynchronous.forcing_loss)
        # As after a shift, which leaves the last two steps all but equal.
        cases = self._cases("x", lambda x: torch.cat([x[:, 1:], x[:, -1:]], dim=1).repeat(1, 1, 2))
        tables = carried(asynchronous.Prior(network), asynchronous.Update(network), self.recipe)
        tables["prior"] |= {"cases": cases}
        tables["update"] |= {"cases": cases, "renoise": asynchronous.RENOISE, "start": 1.0}
        decoder = {"network": asynchronous.Decoder(), "cases": [{"x": case["x"]} for case in cases]}
        return tables | {"decoder": decoder | {"latent_channels": 2}}

    def autoregressive(self) -> Tables:
        build = self._sized(autoregressive.Predictor)
        network = self._trained("autoregressive", build, autoregressive.next_sample_loss)
        return {"prior": {"network": autoregressive.Deployed(network), "steps": self.recipe.horizon}}

    def future_controls(self) -> Tables:
        recipe, controls = self.recipe, simulated(self.run, self.recipe, "action")
        data = future_controls.ControlledEpisodes(self.data.values, controls, recipe.history, recipe.horizon)
        prior = self.run.seeded(self._sized(future_controls.ControlledFlow))
        loss, rate = partial(prior_loss, prior, data, self.batch), recipe.prior.learning_rate
        self.budget.share(PRIOR_SHARE).train("half-future-controls", prior, loss, rate)
        update = self._energy_trained("future-controls", prior, data, recipe)
        tables = carried(future_controls.Deployed(prior), future_controls.Deployed(update), recipe)
        cases = self._cases("context", lambda _: torch.randn(1, recipe.horizon, 2))
        usual = channel_tables(data, recipe)["observation"]
        observed = future_controls.observation_table(usual, recipe.horizon)
        return {name: table | {"cases": cases} for name, table in tables.items()} | {"observation": observed}

    def _trained(
        self, name: str, build: Callable[[], AnyModule], loss: Loss[AnyModule], share: float = 1.0
    ) -> AnyModule:
        """A new network, trained for a `share` of the whole budget."""
        network = self.run.seeded(build)
        step = partial(loss, network, self.data, self.batch)
        return self.budget.share(share).train(name, network, step, self.recipe.prior.learning_rate)

    def _sized(self, build: Callable[[Recipe, int], AnyModule]) -> Callable[[], AnyModule]:
        """A builder of the network at the width that gives it as many weights as ours."""
        return lambda: sized_like(PathFlow(self.recipe), partial(build, self.recipe))

    def _flow(self, name: str, share: float = 1.0) -> PathFlow:
        return self._trained(name, lambda: PathFlow(self.recipe), prior_loss, share)

    def half_flow(self) -> PathFlow:
        return self._flow("half-flow", PRIOR_SHARE)

    def _denoiser(self, name: str, share: float = 1.0) -> Denoiser:
        return self._trained(name, lambda: Denoiser(PathFlow(self.recipe)), diffusion.diffusion_loss, share)

    def _tuned(self, name: str, loss: Callable[[PathFlow, PathFlow], Tensor]) -> Tables:
        prior = self.half_flow()
        update = copy.deepcopy(prior)
        name = f"{name}-{self.recipe.renoise:g}"
        self.second_half.train(name, update, lambda: loss(update, prior), TUNING_RATE)
        return carried(Deployed(prior), Deployed(update), self.recipe)

    def _from_flow(self, recipe: Recipe) -> Tables:
        prior = self.half_flow()
        update = self._energy_trained("sbfm", prior, self.data, recipe)
        return carried(Deployed(prior), Deployed(update), recipe)

    def _energy_trained(self, name: str, prior: AnyModule, data: Episodes, recipe: Recipe) -> AnyModule:
        """The shipped model's second and third stages."""
        update, pool, name = copy.deepcopy(prior), SpillPool(data, recipe), f"{name}-{recipe.renoise:g}"
        first, second = (self.second_half.share(share) for share in (ALGORITHM1_SHARE, 1 - ALGORITHM1_SHARE))
        loss = partial(algorithm1_loss, update, prior, data, recipe)
        first.train(f"{name}-start", update, loss, recipe.algorithm1.learning_rate)
        return second.train(name, update, partial(pool.loss, update, prior), recipe.energy.learning_rate)

    def _cases(self, name: str, change: Callable[[Tensor], Tensor]) -> list[Case]:
        return [{**case, name: change(case[name])} for case in check_inputs(self.data, self.recipe)]


OBJECTIVES: Mapping[str, Callable[[Spill], Tables]] = {
    "sbfm": Spill.sbfm,
    "flow": Spill.flow,
    "diffusion": Spill.diffusion,
    "sbfm-diffusion": Spill.sbfm_diffusion,
    "asynchronous": Spill.asynchronous,
    "consistency": Spill.consistency,
    "meanflow": Spill.meanflow,
    "autoregressive": Spill.autoregressive,
    "algorithm1": Spill.algorithm1,
    "true-pairs": Spill.true_pairs,
    "no-memory": Spill.no_memory,
    "future-controls": Spill.future_controls,
}


def make(budget: Budget, objective: str, level: float | None) -> None:
    """There is no `min_spread`, so that a collapse shows in the scores and causes no reset."""
    spill = Spill(budget, level)
    tables = channel_tables(spill.data, spill.recipe) | OBJECTIVES[objective](spill)
    export_bundle(tables, check_inputs(spill.data, spill.recipe), budget.run.out, objective=objective)
