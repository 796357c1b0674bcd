"""Teacher-written tasks with rubrics, for `rl` and rejection sampling."""

from dataclasses import dataclass
from itertools import islice

from ...environments.task import Task
from ...environments.templates import read_judge_templates
from ...models.pretrained import get_chat_identity
from ...recipes.stages import TaskMix
from ..filters import filter_qa_pairs
from ..passages import select_trainable_passages
from ..source import CorpusSource, GenerationStats, ModelRole
from ..tasks.rubric import RubricTaskRequest, RubricWriter
from ..templates import PROMPTS
from .teacher_qa import get_teacher_inputs

RUBRIC_TOPICS = ("getting a task done with it", "an error or a surprising result that it causes")


@dataclass
class RubricTaskSource(CorpusSource):
    name = "tasks-teacher"
    mix_name = "teacher"
    mix_type = TaskMix
    record_type = Task
    required_models = frozenset({ModelRole.TEACHER, ModelRole.JUDGE})

    task_count: int
    context_chars: int

    def get_cache_inputs(self) -> object:
        judge_identity = self.models.judge_config and get_chat_identity(self.models.judge_config)
        model_inputs = get_teacher_inputs(self.models.teacher_config), judge_identity, read_judge_templates()
        prompts = PROMPTS.read_templates("rubric*")
        return self.corpus.held_out_inputs, self.task_count, self.context_chars, model_inputs, prompts

    def generate_records(self, stats: GenerationStats) -> list[Task]:
        splits, teacher_config = self.corpus.get_splits(), self.models.teacher_config
        assert teacher_config is not None
        client = self.models.create_teacher_client(teacher_config)
        writer = RubricWriter(splits.index, client, self.models.create_judge(), teacher_config.model)
        passages = select_trainable_passages(splits, self.context_chars)
        requests = (RubricTaskRequest(topic, passage) for passage in passages for topic in RUBRIC_TOPICS)
        tasks = writer.generate_tasks(list(islice(requests, self.task_count)))
        stats.filter_counts.update(writer.filter_counts)
        stats.flops = self.models.compute_flops(client.token_count, teacher_config)
        return list(filter_qa_pairs(tasks, splits.index, stats.filter_counts))

    def format_size_estimate(self) -> str:
        return f"up to {self.task_count:,}, written by the teacher"
