"""Which edits of the package's code reach which stages."""

import re
import shutil
from pathlib import Path

import pytest

from isopleth import IsoplethError
from isopleth.config.load import load_config
from isopleth.digests import HashCache
from isopleth.workflow import code
from isopleth.workflow.plan import Plan

SCORING = {"evaluate", "report"}
TRAINING = {
    "train",
    "backgrounds",
    "fit",
    "baselines",
    "score",
    "predict",
} | SCORING  # backgrounds are fitted to


@pytest.fixture(scope="module")
def reached(tmp_path_factory):
    """The rules whose code differs after an edit."""
    folder = tmp_path_factory.mktemp("code")
    package = shutil.copytree(code.PACKAGE, folder / "isopleth", ignore=shutil.ignore_patterns("__pycache__"))
    config = load_config(Path(__file__).parents[1] / "tiny.yaml", {"results_dir": folder})

    def after(module, old, new):
        text = (package / module).read_text()
        assert re.search(old, text)
        (package / module).write_text(re.sub(old, new, text, count=1))
        edited = Plan(config).code
        (package / module).write_text(text)
        return {name.partition("/")[0] for name in edited if edited[name] != before[name]} - {"experiment"}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(code, "PACKAGE", package)
        before = Plan(config).code
        yield after


@pytest.mark.parametrize(
    ("module", "old", "new", "rules"),
    [
        ("training/curves.py", "#0072B2", "#000000", set()),
        ("training/notify.py", r"\Z", "EDITED = 1\n", set()),
        ("data/store.py", r'"""', '"""Edited. ', set()),
        ("training/loop.py", r"\Z", "# A note.\n", set()),
        ("report/page.html", r"\Z", "<p>", {"report"}),
        ("report/charts.py", r"\Z", "EDITED = 1\n", {"report"}),
        ("verify/evaluate.py", r"\Z", "EDITED = 1\n", SCORING),
        ("training/schedule.py", "RATIO = 0.05", "RATIO = 0.06", TRAINING),
    ],
)
def test_an_edit_reaches_only_what_it_can_change(reached, module, old, new, rules):
    assert reached(module, old, new) == rules


@pytest.mark.parametrize(
    ("old", "new"), [("DEFAULT_STEPS = 1000", "DEFAULT_STEPS = 999"), (r"epochs \* self.repeat", "epochs")]
)
def test_the_configs_own_code_reaches_the_trainings_but_no_store(reached, old, new):
    rules = reached("config/train.py", old, new)
    assert rules >= TRAINING
    assert not rules & {"ingest", "coarsen", "generate"}


def test_every_module_that_is_named_as_neutral_exists():
    paths = [code.PACKAGE.joinpath(*name.split(".")) for name in code.NEUTRAL]
    assert not [path for path in paths if not (path.is_dir() or path.with_suffix(".py").is_file())]


def test_an_entry_point_that_has_moved_is_refused():
    with pytest.raises(IsoplethError, match=r"isopleth\.data\.gone is neither"):
        code.code_hashes(["isopleth.data.gone:make"], HashCache())


def same(first, second):
    return len({code.outline(text.encode(), Path()).hash for text in (first, second)}) == 1


def test_docstrings_comments_and_layout_are_no_part_of_a_module():
    edited = '"Sums."\ndef f(\n x,\n):\n    "Doubles."\n    y = g(x, "a")  # why\n\n    return (2 * y)'
    assert same("def f(x):\n y = g(x, 'a')\n return 2 * y", edited)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("x = 0", "x = None"),
        ("x = PowerError(2)", "x = PowerError(4)"),
        ("print(m.load())", "print(m.reset())"),
        ("@singledispatch\ndef f(x: int): pass", "@singledispatch\ndef f(x: str): pass"),
        ("x = 1", "x = 1.0"),
        ("x = 'two metre temperature'", "x = 'two metre dewpoint'"),
        ("def f(m):\n n = m.load()\n print(n)", "def f(m):\n n = m.reset()\n print(n)"),
        ("def f(m):\n if m.load():\n  print(1)", "def f(m):\n if m.reset():\n  print(1)"),
        ("print(1, file=f)", "print(2, file=f)"),
        ("raise KeyError('a')", "raise ValueError('a')"),
        ("from a import f\nf()", "from b import f\nf()"),
        ("import a", "import b"),
        ("class A(BaseModel):\n x: int", "class A(BaseModel):\n x: float"),
        ("@dataclass\nclass A:\n x: int\n y: int", "@dataclass\nclass A:\n y: int\n x: int"),
    ],
)
def test_whatever_could_change_a_result_counts(first, second):
    assert not same(first, second)
