"""What the command line says for itself: the help, and Hydra's errors in plain words."""

import re

from hydra.errors import MissingConfigException

from bfgrn.messages import BfgrnError, suggest
from bfgrn.settings import Settings, plain, task_names, task_spec
from bfgrn.settings.analysis import ANALYSES

# Each command: what it does, and the settings of which it needs one.
COMMANDS = {
    "simulate": ("make data from a system", ["system"]),
    "train": ("fit a model", ["task"]),
    "check": ("show what train would read, match and assume; trains nothing", ["task"]),
    "predict": ("apply a trained model to new data or times", ["run"]),
    "analyze": ("find steady states, bifurcations, knockout effects or what to measure", ["analysis"]),
    "collect": ("turn the jobs of a sweep into one table and one report", ["run"]),
}
EXAMPLES = """\
  bfgrn simulate system=stanoev out=runs/sim
  bfgrn train task=trajectory system=circuit.yaml data.path=course.csv out=runs/fit
  bfgrn train task=classify data.path=atlas.h5ad data.label_key=cell_type prior.grn=grn.csv out=runs/types
  bfgrn predict run=runs/types data.path=query.h5ad out=runs/query
  bfgrn analyze run=runs/fit analysis=knockout analysis.genes=[u] out=runs/ko
  bfgrn train -m experiment=stanoev_pinn simulation.noise=0,0.1 'seed=range(3)' out=sweeps/noise
  bfgrn train task=trajectory --cfg job     # every setting, with its default"""


def help_text() -> str:
    commands = "\n".join(f"  {name:<12}{purpose}" for name, (purpose, _) in COMMANDS.items())
    specs = [task_spec(name) for name in task_names()]
    tasks = "\n".join(
        f"  {spec.task.name:<12}{spec.question}\n{'':14}model={'|'.join(model.name for model in spec.models)}"
        for spec in specs
    )
    return (
        f"usage: bfgrn COMMAND [-m] [key=value ...]\n\ncommands:\n{commands}\n\ntasks:\n{tasks}\n\n"
        f"analyses: {', '.join(ANALYSES)}\n\nexamples:\n{EXAMPLES}"
    )


def explain(error: Exception) -> str:
    """Hydra's errors in one line, with the nearest valid name."""
    text = str(error)
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        if extra := re.fullmatch(r"hydra/launcher/(joblib|submitit).*", error.missing_cfg_file):
            return f"The {extra[1]} launcher is not installed. Run: pip install hydra-{extra[1]}-launcher"
        choices = [option for option in error.options or [] if option not in ("none", "default")]
        return f"There is no {group or 'config'} '{name}'. {suggest(name, choices)}"
    if unknown := re.match(r"Could not override '([^']+)'", text):
        keys = [key for name in task_names() for key in _keys_of(name)]
        if unknown[1] in keys:
            return f"'{unknown[1]}' is not a setting of this task, model or analysis. Add --cfg job to list theirs."
        return f"There is no setting '{unknown[1]}'. {suggest(unknown[1], keys)}"
    if ambiguous := re.match(r"Ambiguous value for argument '\+*(.+)'", text):
        return f"'{ambiguous[1]}' has several values. Write a list as [a,b], or add -m to sweep over them."
    return text if isinstance(error, BfgrnError) else text.partition("\n")[0]


def _keys_of(task: str) -> list[str]:
    keys = [
        "experiment",
        "sweep",
        *(f"analysis.{key}" for choice in ANALYSES.values() for key in plain(choice)),
    ]
    for model in task_spec(task).models:
        for key, value in plain(Settings(task=task_spec(task).task, model=model)).items():
            keys += [key, *(f"{key}.{inner}" for inner in (value if isinstance(value, dict) else ()))]
    return keys
