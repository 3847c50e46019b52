import re
from pathlib import Path

import pytest

from bfgrn.settings import Settings, plain, task_names, task_spec
from bfgrn.settings.analysis import ANALYSES

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "data" / "README.md"]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def first_block(page, language):
    return re.search(rf"```{language}\n(.*?)```", read(page), re.DOTALL)[1]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_every_setting_and_preset_is_described():
    specs, shared = [task_spec(name) for name in task_names()], plain(Settings())
    sections = [shared, *filter(lambda value: isinstance(value, dict), shared.values()), *ANALYSES.values()]
    sections += [section for spec in specs for section in (spec.task, *spec.models)]
    names = {key for section in sections for key in plain(section)}
    names |= {file.stem for file in (ROOT / "conf" / "experiment").iterdir()}
    quoted = " ".join(re.findall(r"`([^`\n]+)`", " ".join(map(read, PAGES))))
    assert names - set(re.findall(r"\w+", quoted)) == set()


@pytest.mark.parametrize(
    ("page", "written"),
    [
        ("README.md", "runs/circuit/report.html"),
        ("docs/python.md", "later.pdf"),
        ("docs/reports.md", "fates.pdf"),
    ],
)
def test_the_python_example_runs(page, written, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(first_block(page, "python"), {})
    assert (tmp_path / written).is_file()


def test_a_preset_of_ones_own(command, tmp_path):
    (tmp_path / "presets" / "experiment").mkdir(parents=True)
    (tmp_path / "presets" / "experiment" / "mine.yaml").write_text(first_block("docs/settings.md", "yaml"))
    assert "starts: 16" in command("train", "--config-dir", "presets", "experiment=mine", "--cfg", "job")
