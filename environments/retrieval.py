"""Literature search: find the papers that are relevant to a topic."""

from collections import defaultdict

from ..agent.loop import Episode
from .base import Environment, Score
from .rollout import Rollout
from .task import Task
from .templates import PROMPTS
from .tools.papers import MAX_CITED_PAPERS, PaperToolset, compute_recall, get_cited_papers, get_retrieved_papers


class LiteratureEnvironment(Environment):
    has_search_baseline = True

    @staticmethod
    def accepts_task(task: Task) -> bool:
        return bool(task.relevant)

    def format_question(self, task: Task) -> str:
        return PROMPTS.render_template("review", topic=task.question, most=MAX_CITED_PAPERS)

    async def score_rollout(self, task: Task, rollout: Rollout) -> Score:
        cited_ids = get_cited_papers(rollout.episode.answer, set(get_retrieved_papers(rollout.episode.messages)))
        return Score.from_value(compute_recall(cited_ids, task.relevant))

    def compute_metrics(self, task: Task, episode: Episode) -> dict[str, float]:
        """Return the shares of expected papers that a search retrieved (reach) and that the answer cited (recall)."""
        retrieved_ids = set(get_retrieved_papers(episode.messages))
        cited_ids, metrics = get_cited_papers(episode.answer, retrieved_ids), {}
        for name, expected_ids in (("cited", task.relevant), ("must-cite", task.must_cite)):
            groups = defaultdict(list)
            for id_ in expected_ids:
                groups[name].append(id_)
                if id_ in self.corpus.documents and (year := self.corpus.documents[id_].year):
                    groups[f"{name} {year}"].append(id_)
            for group, ids in groups.items():
                metrics |= {
                    f"reach/{group}": 100 * compute_recall(retrieved_ids, ids),
                    f"recall/{group}": 100 * compute_recall(cited_ids, ids),
                }
        return metrics

    def run_search_baseline(self, task: Task) -> Episode:
        """Search once for `task.question`, and cite the top MAX_CITED_PAPERS results."""
        toolset = self.context.toolset.restrict_to_task(task)
        assert isinstance(toolset, PaperToolset)
        ids = toolset.rank_papers(task.question, MAX_CITED_PAPERS)
        answer = " ".join(f"[{id_}]" for id_ in ids)
        return self.build_search_episode(task, toolset.format_results(ids, abstract_chars=0), answer)
