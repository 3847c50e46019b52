"""Reading a system from a built-in name, a YAML file or an edge list."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import AllowInfNan, BeforeValidator, StrictBool

from bfgrn.messages import BfgrnError, suggest
from bfgrn.settings import Settings, TissueSettings, changed, override
from bfgrn.settings.base import Section
from bfgrn.systems.system import STEADY_START, System
from bfgrn.systems.tissue import build_tissue
from bfgrn.systems.wiring import is_edge_list, wired_system

BUILT_IN = Path(__file__).with_name("built_in")
LARGEST_FILE = 2_000_000  # bytes

Bound = Annotated[float, AllowInfNan(), BeforeValidator(lambda text: str(text).replace(".inf", "inf"))]
Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)
]

NoiseKind = Literal["auto", "normal", "lognormal", "both"]
# Only these two words, since `on` and `off` may name conditions.
SteadyStart = Annotated[
    StrictBool | str | dict[str, float],
    BeforeValidator(lambda start: {"true": True, "false": False}.get(str(start).casefold(), start)),
]


@dataclass(kw_only=True)
class _Event(Section):
    at: Annotated[
        tuple[str, ...], BeforeValidator(lambda at: at if isinstance(at, list | tuple) else [at])
    ] = ()
    when: str = ""
    add: dict[str, str] = field(default_factory=dict)
    set: dict[str, str] = field(default_factory=dict)


@dataclass(kw_only=True)
class _Condition(Section):
    inputs: dict[str, float | dict[float, float]] = field(default_factory=dict)
    steady_start: SteadyStart | None = None


@dataclass(kw_only=True)
class _Entries(Section):
    equations: dict[str, str] = field(default_factory=dict)
    parameters: dict[str, float] = field(default_factory=dict)
    infer: Names = ()
    bounds: dict[str, tuple[Bound, Bound]] = field(default_factory=dict)
    tissue: TissueSettings = field(default_factory=TissueSettings)
    inputs: Names = ()
    fates: Names = ()
    observables: dict[str, str] = field(default_factory=dict)
    initial: dict[str, str] = field(default_factory=dict)
    events: Annotated[list[dict], BeforeValidator(lambda one: [one] if isinstance(one, dict) else one)] = (
        field(default_factory=list)
    )
    conditions: dict[str, dict[str, Any]] = field(default_factory=dict)
    steady_start: SteadyStart = False
    varies_by: dict[str, str] = field(default_factory=dict)
    noise: NoiseKind | dict[str, NoiseKind] | None = None
    shared_noise: Annotated[
        tuple[tuple[str, ...], ...],
        BeforeValidator(lambda names: [names] if names and isinstance(names[0], str) else names),
    ] = ()
    synthesis: dict[str, str] = field(default_factory=dict)
    transform: Literal["none", "log1p", "lognorm"] | None = None
    time_unit: str | None = None


class _TextLoader(yaml.BaseLoader):
    """Reads every value as text, so that `NO` is no boolean, and refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise BfgrnError(f"'{key.value}' appears twice (line {key.start_mark.line + 1}). Keep one.")
            seen.add(str(key.value))
        if node.flow_style and (bare := [key for key, value in node.value if value.value == ""]):
            raise BfgrnError(
                f"'{bare[0].value}' has no value (line {bare[0].start_mark.line + 1}). Inside {{...}} every comma "
                "starts a new entry: write a space after each colon, use decimal points, "
                "and put an expression that has commas in quotes."
            )
        return super().construct_mapping(node, deep)

    def compose_node(self, parent: Any, index: Any) -> Any:
        # A few nested aliases can stand for gigabytes.
        if self.check_event(yaml.AliasEvent):
            raise BfgrnError(
                f"line {self.peek_event().start_mark.line + 1} starts a value with *. Write it out."
            )
        return super().compose_node(parent, index)


def load_system(settings: Settings) -> System:
    """The system that `system=` names, with `parameters.*` and `tissue.*` applied."""
    if settings.system is None:
        raise BfgrnError(
            f"No system was given. Add system=FILE.yaml, or a built-in one: {', '.join(_built_in())}."
        )
    return adjust(read_system(settings.system, settings.tissue), settings.parameters)


def adjust(system: System, values: dict[str, float]) -> System:
    """The system with some parameters set to other values."""
    known = [*system.parameters, *system.infer]
    for name in values:
        if name not in known:
            raise BfgrnError(f"parameters.{name}: the system has no such parameter. {suggest(name, known)}")
    if not values:
        return system
    return system.replace(parameters=system.other_values(list(values)) | values)


def read_system(name: str, tissue: TissueSettings | None = None) -> System:
    path = BUILT_IN / f"{name}.yaml" if name in _built_in() else Path(name).expanduser()
    if not path.is_file():
        raise BfgrnError(
            f"system={name} is neither a file nor a built-in system. {suggest(name, _built_in())}"
        )
    if is_edge_list(path):
        return system_from(wired_system(path), path.parent, tissue)
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise BfgrnError(f"it is larger than {LARGEST_FILE} bytes. Is it a data file?")
        return system_from(_parsed(path.read_bytes()), path.parent, tissue)
    except (BfgrnError, yaml.YAMLError, RecursionError) as error:
        raise BfgrnError(f"Cannot use the system file {name}: {' '.join(str(error).split())}") from None


def tissue_file(name: str) -> Path | None:
    """The file of edges that a system file refers to, if any."""
    path = Path(name).expanduser()
    with suppress(BfgrnError, OSError, yaml.YAMLError, RecursionError, LookupError, TypeError):
        if path.stat().st_size <= LARGEST_FILE and not is_edge_list(path):
            return path.parent / Path(_parsed(path.read_bytes())["tissue"]["edges"]).expanduser()
    return None


def system_from(content: Any, folder: Path = Path(), tissue: TissueSettings | None = None) -> System:
    """A system from the entries of a file, or from `System.to_dict`."""
    if not isinstance(content, dict) or not content.get("equations"):
        raise BfgrnError("it has no `equations:`, with one `gene: rate` on each line below.")
    entries = override(
        _Entries(), {key: value for key, value in content.items() if value not in ("", "null", "~")}
    )
    layout = entries.tissue
    if tissue and changed(tissue):
        layout, folder = _overridden(layout, tissue), Path() if tissue.edges else folder
    built: dict[str, Any] = {"tissue": build_tissue(layout, folder) if changed(layout) else None}
    built["events"] = tuple(map(_event, entries.events))
    built["conditions"] = {name: _condition(name, entry) for name, entry in entries.conditions.items()}
    return System(**vars(entries) | built)


def _event(entry: dict[str, Any]) -> dict[str, Any]:
    event = override(_Event(), entry, "events.")
    if bool(event.at) == bool(event.when) or not (event.add or event.set):
        raise BfgrnError(
            "An event has `at` or `when`, and `add` or `set`, as in `{at: 2, add: {drug: 10}}` or "
            "`{when: x > 5, set: {x: x / 2}}`."
        )
    return changed(event)


def _condition(name: str, entry: dict[str, Any]) -> dict[str, Any]:
    levels = {key: level for key, level in entry.items() if key != STEADY_START}
    try:
        checked = override(_Condition(), {"inputs": levels, STEADY_START: entry.get(STEADY_START)})
    except BfgrnError:
        raise BfgrnError(
            f"In the condition {name}, each input is a number, or levels by time as in `{{2: 100, 6: 0}}`, "
            "with no units. A parameter that differs by condition goes under varies_by."
        ) from None
    return checked.inputs | ({} if checked.steady_start is None else {STEADY_START: checked.steady_start})


@lru_cache(maxsize=4)
def _parsed(text: bytes) -> Any:
    """Cached, since one command needs the file for its inputs, its columns and its equations."""
    return yaml.load(text, _TextLoader)


def _overridden(written: TissueSettings, given: TissueSettings) -> TissueSettings:
    """A new size keeps the file's layout, and a new layout its size. A shape or edges stand alone."""
    if given.shape or given.edges is not None:
        return given
    cells = given.cells or written.cells or (written.shape and written.shape[0] * written.shape[1])
    layout = given.layout or written.layout or ("grid" if written.shape else None)
    return TissueSettings(cells=cells or None, layout=layout, edges=None if given.layout else written.edges)


def _built_in() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.yaml"))
