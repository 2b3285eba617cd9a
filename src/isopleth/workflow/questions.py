"""What `isopleth init` cannot tell from the files: one message, and a settings file to fill in."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from isopleth.config.study import merged
from isopleth.errors import IsoplethError

_HEADING = "# Fill in each blank, and give this file to `isopleth init` as --settings."


@dataclass(frozen=True)
class Question:
    """Something wrong with a source's files. If a setting mends it, `key` names that, such as `units.t2m`."""

    source: str
    text: str
    key: str = ""
    example: Any = None

    @property
    def answer(self) -> dict[str, Any]:
        """The example, as settings of the source."""
        answer = self.example
        for part in reversed(self.key.split(".")):
            answer = {part: answer}
        return answer


class QuestionsError(IsoplethError):
    """All that stands between some files and a config. `settings` are those that the user has given so far."""

    def __init__(self, questions: Sequence[Question], settings: Mapping[str, Any]) -> None:
        lines = [f"{k}. {question.source}: {question.text}" for k, question in enumerate(questions, 1)]
        super().__init__("\n".join(["No config can be drafted yet.", *lines]))
        self.questions = [question for question in questions if question.key]
        self.settings = settings

    def form(self) -> str:
        """A settings file with the user's answers so far, and a blank under each question."""
        tree = dict(self.settings)
        for question in self.questions:
            tree = merged(tree, {question.source: _blanks(question.answer, question)})
        return "\n".join([_HEADING, *_form_lines(tree, "")]) + "\n"


def _blanks(answer: Any, question: Question) -> Any:
    """An answer, with a question in the place of each value."""
    if isinstance(answer, dict) and answer:
        return {key: _blanks(value, question) for key, value in answer.items()}
    return Question(question.source, question.text, question.key, answer)


def _form_lines(tree: Mapping[str, Any], indent: str) -> Iterator[str]:
    for key, value in tree.items():
        if isinstance(value, Question):
            comment = f"{indent}# "
            yield from textwrap.wrap(
                " ".join(value.text.split()), 110, initial_indent=comment, subsequent_indent=comment
            )
            example = "" if value.example is None else f"  # such as {_inline(value.example)}"
            yield f"{indent}{_inline(key)}:{example}"
        elif isinstance(value, dict) and value:
            yield f"{indent}{_inline(key)}:"
            yield from _form_lines(value, indent + "  ")
        else:
            yield f"{indent}{_inline(key)}: {_inline(value)}"


def _inline(value: Any) -> str:
    """A value as YAML on one line."""
    return yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=2**20).strip()[1:-1]


def answered(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings without the blanks that were left in them."""
    filled = {key: answered(value) if isinstance(value, dict) else value for key, value in settings.items()}
    return {key: value for key, value in filled.items() if value is not None and value != {}}
