"""Study methods that update no weights. Each produces notes that are prepended to every question."""

import posixpath
import re
from dataclasses import dataclass, field

from ..agent.loop import Episode, StepBudget, build_initial_messages, run_episode
from ..core.concurrency import run_coroutine
from ..core.hashing import derive_seed
from ..corpus.symbols.index import SymbolIndex
from ..environments.tools.base import CorpusToolset
from ..inference.clients.base import ChatClient
from ..models.chat.messages import iter_tool_results
from ..models.chat.renderer import Renderer
from .templates import PROMPTS

SELF_QUESTION_COUNT = 8
MIN_FILES_READ, MIN_FILES_CITED = 6, 4
MAX_GUIDE_ATTEMPTS = 2


@dataclass
class Notes:
    text: str
    rejection_reason: str = ""
    """The reason that these notes are unusable, or an empty string."""
    episodes: list[Episode] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return sum(episode.computed_tokens for episode in self.episodes)


def build_repo_map(index: SymbolIndex, renderer: Renderer, max_tokens: int) -> Notes:
    """Return an outline of the most important symbols, limited to `max_tokens`."""
    lines_by_path: dict[str, list[str]] = {}
    for symbol in index.by_importance:
        parameters = [
            f"{name}={default}" if default else name for name, default in symbol.parameters.items() if name != "self"
        ]
        argument_text = ", ".join(parameters if symbol.kind == "function" else symbol.bases)
        signature = f"{symbol.local_name}({argument_text})" if argument_text else symbol.local_name
        line = " ".join(f"{symbol.kind} {signature}".split())
        path_header = "" if symbol.path in lines_by_path else f"{symbol.path}:\n"
        max_tokens -= len(renderer.encode_text(f"{path_header} {line}\n"))
        if max_tokens < 0:
            break
        lines_by_path.setdefault(symbol.path, []).append(line)
    return Notes("\n".join(f"{path}:\n " + "\n ".join(lines) for path, lines in sorted(lines_by_path.items())))


class NotesGenerator:
    def __init__(
        self, client: ChatClient, renderer: Renderer, toolset: CorpusToolset, max_tokens: int, seed: int
    ) -> None:
        self.client, self.renderer, self.toolset = client, renderer, toolset
        self.max_tokens, self.seed = max_tokens, seed
        self.episodes: list[Episode] = []

    def write_cheatsheet(self, steps: int) -> Notes:
        text = self._truncate_text(run_coroutine(self._run_step("cheatsheet", StepBudget(steps, forced=True))))
        return Notes(text, "" if text else "the model wrote no cheatsheet", self.episodes)

    def write_study_guide(self) -> Notes:
        survey = run_coroutine(self._run_step("studyloop", StepBudget(5, forced=True), step="survey"))
        concepts = run_coroutine(self._run_step("studyloop", StepBudget(0), step="map", notes=survey))
        question_text = run_coroutine(
            self._run_step("studyloop", StepBudget(0), step="questions", notes=concepts, count=SELF_QUESTION_COUNT)
        )
        questions = re.findall(r"(?m)^\W*(?:\d+\W+)?(.+\?)", question_text)[:SELF_QUESTION_COUNT]
        answers = run_coroutine(
            self._run_step("studyloop", StepBudget(12, forced=True), step="answers", notes="\n".join(questions))
        )
        draft = f"{concepts}\n\n{answers}"
        critique = run_coroutine(self._run_step("studyloop", StepBudget(3, forced=True), step="critique", notes=draft))
        read_paths, guide, rejection_reason = self._list_read_paths(), "", ""
        for _ in range(MAX_GUIDE_ATTEMPTS):
            step = self._run_step(
                "studyloop",
                StepBudget(0),
                step="guide",
                notes=f"{draft}\n\n{critique}",
                files=read_paths,
                count=MIN_FILES_CITED,
            )
            guide = self._truncate_text(run_coroutine(step))
            cited_paths = [path for path in read_paths if re.search(rf"(?<![\w/.-]){re.escape(path)}(?!\w)", guide)]
            if len(read_paths) >= MIN_FILES_READ and len(cited_paths) >= MIN_FILES_CITED:
                return Notes(guide, "", self.episodes)
            rejection_reason = (
                f"the guide rests on {len(read_paths)} files read and cites {len(cited_paths)} of them; "
                f"it needs {MIN_FILES_READ} and {MIN_FILES_CITED}"
            )
        return Notes(guide, rejection_reason, self.episodes)

    async def _run_step(self, template: str, budget: StepBudget, **template_values: object) -> str:
        corpus_name = self.toolset.corpus.name
        request = PROMPTS.render_template(template, corpus=corpus_name, words=self.max_tokens // 2, **template_values)
        seed = derive_seed(self.seed, len(self.episodes))
        messages = build_initial_messages(corpus_name, request, system_prompt=self.toolset.harness_config.system_prompt)
        self.episodes.append(await run_episode(self.client, messages, self.toolset, budget, seed))
        return self.episodes[-1].answer

    def _truncate_text(self, text: str) -> str:
        return self.renderer.decode_tokens(self.renderer.encode_text(text)[: self.max_tokens])

    def _list_read_paths(self) -> list[str]:
        tool_results = (tool_result for episode in self.episodes for tool_result in iter_tool_results(episode.messages))
        read_calls = (
            call for call, output in tool_results if call.name == "read_file" and not output.startswith("Error")
        )
        return sorted({posixpath.normpath(str(call.arguments["path"]).strip()) for call in read_calls})
