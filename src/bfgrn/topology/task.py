"""task=topology. Each epoch fits one resample; the circuit is chosen and refitted once all are in."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

from bfgrn.data.matrices import names_may_repeat
from bfgrn.data.rescaling import Rescaling
from bfgrn.data.times import time_unit
from bfgrn.messages import BfgrnError, note
from bfgrn.report.result import Result
from bfgrn.settings import Settings, plain
from bfgrn.systems.files import system_from
from bfgrn.topology.data import NetworkData
from bfgrn.topology.experiments import gather_experiments
from bfgrn.topology.export import check_names, system_entries, system_text
from bfgrn.topology.ranking import Ranking
from bfgrn.topology.refit import Refit
from bfgrn.topology.replay import replay, score_replays
from bfgrn.topology.selection import choose_circuit
from bfgrn.topology.transitions import DesignMatrix
from bfgrn.topology.verdict import judge_circuit, judge_network
from bfgrn.training.task import Task

BARRED = 1e6  # the cost of a pair that is no candidate
KEPT_EDGES = 20_000  # a ranking of at most this many pairs travels inside the saved model
KEPT_STARTS = 256


class TopologyTask(Task):
    resumable = False

    def __init__(self, settings: Settings, blueprint: dict[str, Any]) -> None:
        super().__init__(settings, blueprint)
        self.automatic_optimization = False

    @property
    def kept_tables(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("edges.tsv",) if self.blueprint["pairs"] <= KEPT_EDGES else ()

    @classmethod
    def prepare(cls, adata: AnnData, settings: Settings) -> tuple[NetworkData, dict[str, Any]]:
        if settings.system:
            raise BfgrnError(
                "task=topology infers the wiring, so it takes no system=. Give known edges as prior.grn."
            )
        with names_may_repeat():
            data = NetworkData(adata, settings)
        if settings.task.circuit:
            check_names(data.expression.names)
        unit = "" if settings.task.root else time_unit(adata, settings.data)
        scale = {"transform": data.transform.method} | ({"time_unit": unit} if unit else {})
        pairs = data.knowledge.is_candidate.sum()
        return data, plain({"transform": data.transform.to_dict(), "scale": scale, "pairs": pairs})

    def initialise(self, data: NetworkData) -> None:
        knowledge, model = data.knowledge, self.settings.model
        is_open = knowledge.is_candidate & knowledge.is_variable
        costs = np.where(is_open, np.where(knowledge.prior, model.prior_discount, 1), BARRED)
        kept = np.exp(-knowledge.decay * data.resolution.gap).clip(1e-6)
        self.ranking = Ranking(torch.tensor(costs).float(), torch.tensor(kept).float(), model.penalty)

    def configure_optimizers(self) -> None:
        """`Ranking.add` runs its own proximal steps."""

    def training_step(self, design: DesignMatrix, index: int) -> None:
        self.ranking.add(design)
        self.track(held_out_loss=self.ranking.losses[1:].mean(1).min() / self.ranking.resamples)

    def evaluate(self, data: NetworkData) -> Result:
        knowledge, names = data.knowledge, data.expression.names
        sources = [names[at] for at in knowledge.regulators]
        in_prior = knowledge.prior.max(axis=0)
        edges = self.ranking.table(sources, data.expression.genes, knowledge.is_candidate, in_prior)
        result = judge_network(data, self.ranking, edges)
        del self.ranking
        if self.settings.task.circuit:
            self._add_circuit(result, data, edges)
        return result

    def _add_circuit(self, result: Result, data: NetworkData, edges: pd.DataFrame) -> None:
        expression, experiments = data.expression, gather_experiments(data.timing)
        size = self.settings.task.circuit_size
        genes, wiring = choose_circuit(edges, expression.genes, data.knowledge.around, size)
        if len(genes) < len(expression.genes):
            note(
                f"The circuit holds {len(genes)} of the {len(expression.genes):,} genes; "
                "task.around and task.circuit_size choose them."
            )
        fitted = Refit(data, experiments, genes, wiring).fit(self.settings.model.circuit_steps)
        entries = system_entries(fitted, expression, experiments) | self.blueprint["scale"]
        system, replays = replay(system_from(entries), expression, experiments, data.random)
        spans = expression.span[fitted.columns[: len(genes)]]
        factors = np.sqrt(Rescaling.choose(0 * spans, spans**2).weights)
        metrics = score_replays(
            [one.scaled(factors) for one in replays], data.timing.kind == "tracks", data.random
        )
        judge_circuit(result, data, genes, replays, metrics | {"converged": fitted.converged})
        result.texts["system.yaml"] = system_text(entries, data.timing.kind == "pseudotime")

        start = np.vstack([one.simulated[:, 0] for one in replays])
        inputs = np.vstack([one.inputs for one in replays])
        kept = np.sort(data.random.permutation(len(start))[:KEPT_STARTS])
        conditions = {
            "system": entries,
            "dosed": system.dosed,
            "start": start[kept],
            "inputs": inputs[kept],
            "period": [min(one.times[0] for one in experiments), max(one.times[-1] for one in experiments)],
            "gene_scale": spans,
        }
        self.blueprint |= plain(conditions)
