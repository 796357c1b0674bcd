"""The evaluation stages: the questions, each arm's notes and episodes, grading and the report."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from ...core.errors import ConfigError, DataError, SandboxError
from ...core.hashing import compute_hash
from ...core.io import read_json_as, read_jsonl, read_jsonl_as, write_json, write_jsonl
from ...core.stage_cache import GENERATOR_VERSIONS
from ...datagen.source import DataSource, sum_flops
from ...environments import sandbox
from ...environments.scorers.judge import Judge
from ...environments.task import Task
from ...environments.templates import read_judge_templates
from ...eval.arms import ARM_MODIFIERS, Arm, parse_arms
from ...eval.citation_proxy import convert_to_citation_tasks
from ...eval.coverage import read_coverage
from ...eval.endurance.scenario import build_scenario
from ...eval.exams import check_exam_matches_corpus, describe_grading, list_exam_caveats, select_from_each_part
from ...eval.grading import Grader, calibrate_judge
from ...eval.report.html import EvaluationArtifacts, write_report
from ...eval.results import summarize_episodes
from ...eval.results_schema import RESULTS_FILE_NAME, ArmMetadata, ComparabilityKeys, JudgeCalibration, Results
from ...eval.runner import ArmRunner
from ...models.lora.adapter import read_provenance
from ...models.pretrained import get_chat_identity
from ..context import RunContext
from ..preflight import check_endpoints
from .data import DatasetBuilder
from .endurance import run_endurance_exam
from .notes import FrozenNotes, build_notes


class Evaluator:
    def __init__(
        self,
        run_context: RunContext,
        adapters: Mapping[str, Path],
        stages: Mapping[str, Path],
        dataset_builder: DatasetBuilder | None,
    ) -> None:
        """Validate the exam, arms and judge up front, so that errors surface before training."""
        self.run_context, self.recipe = run_context, run_context.recipe
        self.dataset_builder = dataset_builder
        self.arms = parse_arms(self.recipe.eval, adapters, stages)
        self._stage_adapters = set(stages.values())
        self.user_exam = run_context.user_exam
        if self.recipe.judge is None:
            self.user_exam = convert_to_citation_tasks(self.user_exam, run_context.corpus)
        self.has_rubrics = any(task.rubric for task in self.user_exam)
        if self.has_rubrics and self.recipe.judge is None:
            message = "This exam needs a judge. Set judge.model, and judge.url for an endpoint."
            raise ConfigError("\n".join([message, *describe_grading(self.user_exam)]))
        if self.recipe.eval.run_code and not sandbox.is_available():
            raise SandboxError(
                "eval.run_code needs bubblewrap, which doesn't work here. Install it, or set eval.run_code=false."
            )
        has_questions = (
            self.user_exam
            or self._has_source_exams
            or run_context.directory.stages.get_stage_path(
                "questions", run_context.split_inputs, kind="questions"
            ).exists()
        )
        if not has_questions and not run_context.index.symbols:
            is_literature = run_context.corpus.is_literature
            hint = " `studyhall exam build` generates one from papers' references." if is_literature else ""
            raise DataError(f"The corpus has no symbols to generate an exam from. Set eval.exam to an exam file.{hint}")
        check_exam_matches_corpus(self.user_exam, run_context.corpus)
        if dataset_builder and self.user_exam and any(arm.adapter and not arm.is_placebo for arm in self.arms):
            dataset_builder.check_exam()
        self._router = run_context.create_router()
        if self._router.context.sandbox:
            self._router.context.sandbox.check_available()
        if self.user_exam or any(arm.is_bm25 for arm in self.arms):
            self._check_tasks(self._get_known_questions()[: self.recipe.eval.limit])
        self.scenario = None
        if endurance_config := self.recipe.eval.endurance:
            exam = self._get_known_questions()
            self.scenario = build_scenario(
                run_context.corpus, exam, run_context.question_formatter.build_location_questions(), endurance_config
            )
        for chat_config in filter(None, (self.recipe.judge, *self.recipe.eval.hosted.values())):
            self.run_context.client_factory.create_chat_client(chat_config)

    @property
    def needs_model(self) -> bool:
        return not all(arm.is_bm25 or (arm.hosted and not arm.notes) for arm in self.arms)

    def check_endpoints(self) -> None:
        """Check the hosted models, unless results exist: a finished run can be rerun after its servers are gone."""
        if not (self.run_context.directory.path / RESULTS_FILE_NAME).exists():
            hosted_configs = [self.recipe.eval.hosted[arm.hosted] for arm in self.arms if arm.hosted]
            judge_config = self.recipe.judge if self.has_rubrics else None
            check_endpoints(
                [*hosted_configs, judge_config], self.run_context.engine_manager if self.needs_model else None
            )

    def format_outline(self) -> str:
        eval_config = self.recipe.eval
        questions = f"{len(self._get_known_questions()[: eval_config.limit])} questions"
        if self._has_source_exams:
            questions += ", and those that the sources hold out"
        arms, budgets = ", ".join(arm.name for arm in self.arms), ", ".join(eval_config.budgets)
        return f"exam: {questions}; arms {arms}; budgets {budgets}; rollouts {eval_config.rollouts}"

    def load_questions(self) -> list[Task]:
        def write_stage(output_directory: Path) -> None:
            write_jsonl(output_directory / "exam.jsonl", self.run_context.question_formatter.build_exam())

        if self.user_exam:
            return self.user_exam[: self.recipe.eval.limit]
        path = self.run_context.directory.stages.run_stage(
            "questions", self.run_context.split_inputs, write_stage, kind="questions"
        )
        exam = list(read_jsonl_as(path / "exam.jsonl", Task))
        if self.dataset_builder:
            exam += self.dataset_builder.build_exam()
        if not exam:
            raise DataError(
                f"The corpus yields no question of the kinds in data.ast.kinds with eval.questions="
                f"{self.recipe.eval.questions}, and no source holds out a task. Set eval.exam to an exam file."
            )
        return select_from_each_part(exam, self.recipe.eval.limit)

    def run_evaluation(self) -> Results:
        run_context, eval_config, exam = self.run_context, self.recipe.eval, self.load_questions()
        if not self.user_exam:
            self._check_tasks(exam)
        notes = {
            kind: build_notes(run_context, kind)
            for kind in dict.fromkeys(kind for arm in self.arms for kind in arm.notes)
        }
        records, all_endurance_records = [], []
        arm_metadata: dict[str, ArmMetadata] = {}
        for arm in self.arms:
            arm_notes = [notes[kind] for kind in arm.notes]
            notes_text = "\n\n".join(note["text"] for note in arm_notes)
            arm_runner = ArmRunner(
                run_context.client_factory,
                self._router,
                arm,
                notes_text,
                run_context.directory.stages.root,
                self.recipe.seed,
                eval_config.hosted.get(arm.hosted or ""),
            )
            metadata = arm_metadata[arm.name] = self._describe_arm(arm, arm_notes, arm_runner.key)
            if metadata.problem:
                continue
            records += arm_runner.run_episodes(exam, eval_config)
            # The endurance exam is one conversation, which has neither a search baseline nor retrieved passages.
            if self.scenario and not (arm.is_bm25 or arm.rag):
                metadata.endurance, endurance_records = run_endurance_exam(run_context, arm_runner, self.scenario)
                metadata.endurance_missing = eval_config.rollouts - len(endurance_records)
                all_endurance_records += endurance_records
        if self.scenario:
            write_jsonl(
                run_context.directory.path / "endurance.jsonl", [{"chain": self.scenario}, *all_endurance_records]
            )

        judge, calibration = self._create_calibrated_judge(exam)
        grader = Grader(run_context.create_router(judge), self._load_symbol_names())
        grader.grade_episodes(records, exam)
        if calibration and not judge:
            for record in records:
                record.scores = {}
            for metadata in arm_metadata.values():
                metadata.problem = metadata.problem or "the judge failed its test"
        judge_config = self.recipe.judge if calibration else None
        harness_inputs = [self.recipe.harness, GENERATOR_VERSIONS["episodes"]]
        if corpus_sandbox := self._router.context.sandbox:
            harness_inputs.append(corpus_sandbox.get_cache_inputs())
        results = Results(
            **dict(summarize_episodes(records, exam, arm_metadata, eval_config)),
            model=self.recipe.model if self.needs_model else ", ".join(arm_metadata),
            corpus=run_context.corpus.name,
            judge=calibration,
            caveats=self._collect_caveats(exam),
            retention=run_context.directory.read_manifest().retention,
            is_exam_generated=not self.user_exam or all(task.fact for task in exam),
            keys=ComparabilityKeys(
                exam=compute_hash(exam),
                corpus=run_context.corpus.hash,
                harness=compute_hash(*harness_inputs),
                judge=compute_hash(get_chat_identity(judge_config), eval_config.run_code) if judge_config else None,
            ),
        )
        self._publish_results(EvaluationArtifacts(results, exam, records, []))
        return results

    @property
    def _has_source_exams(self) -> bool:
        """Whether the exam is generated, and includes tasks that a source holds out."""
        sources = self.dataset_builder.sources.values() if self.dataset_builder and not self.user_exam else ()
        return any(type(source).build_exam is not DataSource.build_exam for source in sources)

    def _get_known_questions(self) -> list[Task]:
        """Return the exam without the tasks that sources hold out, which may need sampling."""
        return self.user_exam or self.run_context.question_formatter.build_exam()

    def _load_symbol_names(self) -> set[str]:
        """Return the corpus's symbol names, cached so that a later evaluation need not parse the corpus again."""
        run_context = self.run_context
        path = run_context.directory.stages.run_stage(
            "symbols",
            run_context.corpus.hash,
            lambda output_directory: write_json(output_directory / "names.json", list(run_context.index.by_name)),
            kind="questions",
        )
        return read_json_as(path / "names.json", set[str])

    def _describe_arm(self, arm: Arm, notes: list[FrozenNotes], key: str) -> ArmMetadata:
        provenance = read_provenance(arm.adapter) if arm.adapter else {}
        costs = [note["flops"] for note in notes]
        if arm.adapter:
            costs.append(provenance.get("flops"))
        modifiers = [part for part in arm.name.split("+") if part in ARM_MODIFIERS]
        model = "placebo" if arm.is_placebo else provenance.get("recipe", arm.name) if arm.adapter else arm.hosted
        return ArmMetadata(
            method="+".join(filter(None, (model, *arm.notes, *modifiers))) or arm.name,
            study_flops=sum_flops(costs),
            is_trained=bool(arm.adapter),
            is_placebo=arm.is_placebo,
            server_rendered=bool(arm.hosted and self.recipe.eval.hosted[arm.hosted].url),
            notes_hashes=[note["hash"] for note in notes],
            problem="; ".join(note["problem"] for note in notes if note["problem"]),
            key=key,
            coverage=self._read_coverage(arm),
        )

    def _read_coverage(self, arm: Arm) -> dict[str, tuple[int, int]]:
        if arm.adapter is None or arm.is_placebo:
            return {}
        is_stage_adapter = arm.adapter in self._stage_adapters
        return read_coverage(self.run_context.directory.path if is_stage_adapter else arm.adapter.parent)

    def _check_tasks(self, exam: list[Task]) -> None:
        """Raise ConfigError or SandboxError unless each arm can answer `exam`, and this machine can score it."""
        tasks_by_environment = defaultdict(list)
        for task in exam:
            tasks_by_environment[self._router.get_environment(task)].append(task)
        for environment, tasks in tasks_by_environment.items():
            environment.check_tasks(tasks)
        kinds = {task.kind for task in exam if not self._router.get_environment(task).has_search_baseline}
        if kinds and any(arm.is_bm25 for arm in self.arms):
            raise ConfigError(
                f"The bm25 arm can't answer questions of the kinds {', '.join(sorted(kinds))}. It needs tasks that "
                "one search answers, such as how-to rows, SWE-bench rows or rows with `relevant` papers. "
                "Remove it from eval.arms, or use the rag arm."
            )

    def _create_calibrated_judge(self, exam: list[Task]) -> tuple[Judge | None, JudgeCalibration | None]:
        """Return the judge, if it is needed and passes calibration, and the calibration metrics."""
        chat_config = self.recipe.judge
        if chat_config is None or not any(task.rubric for task in exam):
            return None, None
        judge = Judge(self.run_context.client_factory.create_chat_client(chat_config), get_chat_identity(chat_config))
        inputs = get_chat_identity(chat_config), exam, read_judge_templates()
        path = self.run_context.directory.stages.run_stage(
            "judge-test",
            inputs,
            lambda output_directory: write_json(output_directory / "trial.json", calibrate_judge(judge, exam)),
            kind="episodes",
        )
        calibration = read_json_as(path / "trial.json", JudgeCalibration)
        calibration.model = chat_config.model
        return judge if calibration.passed else None, calibration

    def _collect_caveats(self, exam: list[Task]) -> list[str]:
        scored_ids = {task.id for task in self.user_exam}
        omitted_ids = [task.id for task in self.run_context.user_exam if task.id not in scored_ids]
        caveats = list_exam_caveats(exam, omitted_ids, self.run_context.corpus)
        for arm in self.arms:
            provenance = read_provenance(arm.adapter) if arm.adapter else {}
            if arm.is_placebo:
                continue
            if provenance.get("corpus", self.run_context.corpus.hash) != self.run_context.corpus.hash:
                caveats.append(f"{arm.name} was trained on another corpus, or another version of this one.")
            elif arm.adapter and provenance.get("kept_out") != self.run_context.held_out_inputs:
                caveats.append(f"{arm.name} was not trained with this exam held out of its training data.")
        return caveats

    def _publish_results(self, artifacts: EvaluationArtifacts) -> None:
        run_directory = self.run_context.directory
        metrics_path = run_directory.path / "metrics.jsonl"
        artifacts.metrics = (
            [row for row in read_jsonl(metrics_path) if row["stage"] != "exam"] if metrics_path.exists() else []
        )
        answers = [
            record.model_dump(include={"arm", "budget", "outcome"})
            | {"question": record.episode.messages[1].content, "answer": record.episode.answer}
            for record in artifacts.records
        ]

        def log_scores(output_directory: Path) -> None:
            with self.run_context.create_metrics_logger("exam").open_log(output_directory, answers) as log:
                for name, arm in artifacts.results.arms.items():
                    for point in arm.points.values() if arm.expertise is not None else ():
                        log(
                            {
                                "generated_tokens": point.generated_tokens,
                                f"frontier/{name}": point.accuracy,
                                f"expertise/{name}": arm.expertise,
                            }
                        )

        scores_directory = run_directory.stages.run_stage(
            "scores", (artifacts.results, self.recipe.wandb), log_scores, kind="episodes"
        )
        write_jsonl(metrics_path, [*artifacts.metrics, *read_jsonl(scores_directory / "metrics.jsonl")])
        artifacts.save_to_directory(run_directory.path)
        write_report(artifacts, run_directory.path)
