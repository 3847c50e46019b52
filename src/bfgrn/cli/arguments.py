"""The user's arguments, put as Hydra's grammar needs them."""

import os
import re
from itertools import islice

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from bfgrn.messages import BfgrnError

MOST_JOBS = 100_000
# Paths and column names, which Hydra's grammar would refuse or retype (a,b.csv, ~/x, 2024_01).
TEXT_KEY = re.compile(
    r"out|run|system|pretrained|reference|task\.root|prior\.(grn|ppi|pathways|aliases)|data\.(path|layer|\w+_key)"
)
# These take a list or a number too, so they are text only when they name a file.
MAYBE_FILE_KEY = re.compile(r"data\.genes|task\.regulators|tissue\.edges")
# Maps whose keys are the user's own names.
OPEN_KEY = re.compile(r"(parameters|simulation\.inputs|task\.(noise|decay|ranges|test_ranges))(\..+)?")
# One value, alone or in a list or a sweep.
_ITEM = re.compile(r"""'(\\.|[^'])*'|"(\\.|[^"])*"|(?!\s)(\$\{[^}]*\}|[^,\[\]()'"])+""")


def split_flags(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Hydra wants the overrides in one unbroken run, wherever the user put the flags."""
    flags: list[str] = []
    overrides: list[str] = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        is_value = previous.startswith("-") and previous not in ("-m", "--multirun") and "=" not in argument
        (flags if argument.startswith("-") or is_value else overrides).append(argument)
    return flags, overrides


def protect(override: str, is_sweep: bool) -> str:
    """Quote a path or a column name for Hydra's grammar, and name the argument that it cannot parse."""
    key, _, value = override.partition("=")
    bare = key.lstrip("+")
    is_file = os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111 (these never raise)
    is_hydra = value == "null" or re.fullmatch(r"'.*'|\".*\"|\[.*\]|choice\(.*\)", value)
    if (TEXT_KEY.fullmatch(bare) and (is_file or not is_hydra)) or (
        MAYBE_FILE_KEY.fullmatch(bare) and is_file
    ):
        parts = value.split(",") if is_sweep and not is_file and bare != "out" else [value]
        value = ",".join(map(_quoted, parts))
    elif not bare.startswith("hydra"):
        value = _ITEM.sub(lambda item: _quoted(_unquoted(item[0])) if "${" in item[0] else item[0], value)
    protected = f"{'++' + bare if OPEN_KEY.fullmatch(bare) else key}={value}" if "=" in override else override
    try:
        OverridesParser.create().parse_override(protected)
    except HydraException:
        raise BfgrnError(
            f"Cannot read the argument {override!r}. Write key=value, and quote unusual names inside the "
            "shell's quotes: \"data.genes=['a(b)',c]\"."
        ) from None
    return protected


def check_sweep(overrides: list[str]) -> None:
    """Hydra lists every job before it starts one."""
    jobs = 1
    for override in OverridesParser.create().parse_overrides(overrides):
        if override.is_discrete_sweep():
            jobs *= sum(1 for _ in islice(override.sweep_iterator(), MOST_JOBS + 1))
    if jobs > MOST_JOBS:
        raise BfgrnError(f"The sweep has too many jobs: the limit is {MOST_JOBS:,}.")


def _quoted(text: str) -> str:
    """Hydra would replace `${...}` even within quotes, with a setting or a variable of the environment."""
    return QuotedString(re.sub(r"(\\*)\$\{", r"\1\1\\${", text), Quote.single).with_quotes()


def _unquoted(item: str) -> str:
    return str(OverridesParser.create().parse_override(f"key={item}").value()) if item[0] in "'\"" else item
