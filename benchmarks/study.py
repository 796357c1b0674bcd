"""The practice recipe against its controls, on three corpora. Rerunning the command resumes it."""

import argparse
import json
import os
from pathlib import Path
from typing import Any

import yaml
from pydantic import JsonValue

from studyhall.core.io import JsonObject, read_json, write_json, write_jsonl, write_text
from studyhall.core.run_directory import RunDirectory
from studyhall.datagen.facts.mutation import mutate_default_values
from studyhall.launch.context import load_run_context
from studyhall.launch.pipeline import evaluate, run
from studyhall.recipes.loader import load_recipe

from .workloads import get_package_directory

BENCHMARK_DIRECTORY = Path(__file__).parent
PLACEBO_CORPORA = {"jinja2": "rich", "rxjs": "jinja2", "rich": "jinja2"}
CONTROLS = ("base", "terse", "repo-map", "cheatsheet", "cpt-code", "sft-opd")
PARTS = ("practice", "controls", "wording", "changed", "seeds", "ablations", "360m")
VARIANTS = yaml.safe_load((BENCHMARK_DIRECTORY / "recipes/variants.yaml").read_text())
REFERENCE = "seed-0"


class Experiment:
    def __init__(self, corpora: dict[str, str], output_directory: Path, overrides: list[str]) -> None:
        self.corpora, self.output_directory, self.overrides = corpora, output_directory, overrides

    def run_recipe(
        self, corpus: str, recipe: str = "practice", name: str = "", extra_overrides: list[str] | None = None
    ) -> Path:
        """Run `recipe` on `corpus`. Runs share a stage cache, so data and base-model episodes are generated once."""
        directories = {
            "out": self.output_directory / corpus / (name or recipe),
            "stages": self.output_directory / corpus / "stages",
        }
        overrides = [*(extra_overrides or ()), *self.overrides]
        return run(
            self.corpora[corpus], overrides, recipe=BENCHMARK_DIRECTORY / f"recipes/{recipe}.yaml", **directories
        )

    def measure_practice(self, corpus: str) -> JsonObject:
        return _summarize_run(self.run_recipe(corpus))

    def measure_controls(self, corpus: str) -> JsonObject:
        adapters = [self.run_recipe(corpus), *(self.run_recipe(corpus, recipe) for recipe in CONTROLS[4:])]
        overrides = [f"eval.arms=[{','.join(CONTROLS[:4])},placebo,placebo+repo-map,adapter]"]
        overrides += [f"eval.placebo={self.run_recipe(PLACEBO_CORPORA[corpus])}"]
        directories = {
            "out": self.output_directory / corpus / "controls",
            "stages": self.output_directory / corpus / "stages",
        }
        arms = _read_arms(evaluate(self.corpora[corpus], overrides, adapters=adapters, **directories))
        return {
            "expertise": {name: arm["expertise"] for name, arm in arms.items()},
            "study flops": {name: arm["study_flops"] for name, arm in arms.items()},
            "best control": max(CONTROLS, key=lambda name: arms[name]["expertise"] or 0),
            "against placebo": arms["practice"]["versus_placebo"],
        }

    def measure_rewording(self, corpus: str) -> float:
        return self._evaluate_with_tools(
            corpus, self.corpora[corpus], BENCHMARK_DIRECTORY / f"exams/{corpus}.jsonl", "wording"
        )

    def measure_changed_source(self, corpus: str) -> JsonObject:
        """Score the adapter on a copy of the source in which each of the exam's trained default values is changed."""
        run_context = load_run_context(self.corpora[corpus], load_recipe(self.run_recipe(corpus) / "config.yaml"))
        default_tasks = {
            task.fact: task
            for task in run_context.question_formatter.build_exam()
            if (task.part, task.kind) == ("studied", "default")
        }
        mutated_corpus, mutated_facts = mutate_default_values(
            run_context.corpus, (run_context.splits.test_facts[id_][1] for id_ in default_tasks), "exam"
        )
        directory = self.output_directory / corpus / "changed-source"
        for path, document in mutated_corpus.documents.items():
            write_text(directory / mutated_corpus.name / path, document.text)
        tasks = (
            default_tasks[id_].model_copy(
                update={"answer": fact.ground_truth.answer, "accepted": fact.ground_truth.accepted}
            )
            for id_, fact in mutated_facts.items()
        )
        write_jsonl(directory / "exam.jsonl", tasks)
        score = self._evaluate_with_tools(corpus, directory / mutated_corpus.name, directory / "exam.jsonl", "changed")
        return {"new value given": score, "questions": len(mutated_facts)}

    def run_variant(self, corpus: str, name: str) -> JsonObject:
        changes = next(part[name] for part in VARIANTS.values() if name in part)
        reference = self.run_recipe(corpus, "variant", REFERENCE) if "{reference}" in changes else None
        extra_overrides = [change.format(reference=json.dumps(str(reference))) for change in changes.split()]
        return _summarize_run(self.run_recipe(corpus, "variant", name, extra_overrides))

    def run_part(self, corpus: str, part: str) -> JsonValue:
        if part in VARIANTS:
            return {name: self.run_variant(corpus, name) for name in VARIANTS[part]}
        measurements = {
            "practice": self.measure_practice,
            "controls": self.measure_controls,
            "wording": self.measure_rewording,
            "changed": self.measure_changed_source,
        }
        return measurements[part](corpus)

    def _evaluate_with_tools(self, corpus: str, source: str | Path, exam: Path, label: str) -> float:
        overrides = [f"eval.exam={exam}", "eval.budgets=[k5]", "eval.arms=[adapter]"]
        output_directory = evaluate(
            source,
            overrides,
            adapters=[self.run_recipe(corpus)],
            out=self.output_directory / corpus / f"practice-{label}",
        )
        return _read_arms(output_directory)["adapter"]["points"]["k5"]["accuracy"]


def _read_arms(directory: Path) -> dict[str, Any]:
    return read_json(directory / "results.json")["arms"]


def _summarize_run(directory: Path) -> JsonObject:
    arm, manifest = _read_arms(directory)["adapter"], RunDirectory(directory).read_manifest()
    scores = {
        f"{part} {budget}": score for budget, point in arm["points"].items() for part, score in point["parts"].items()
    }
    retention = list(manifest.retention.values())
    retention_metrics = (
        {"kl": retention[-1]["kl"], "length ratio": retention[-1]["answer_tokens"] / retention[0]["answer_tokens"]}
        if retention
        else {}
    )
    return {"expertise": arm["expertise"], "study flops": arm["study_flops"]} | scores | retention_metrics


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.study", description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"any of: {' '.join(PARTS)}")
    parser.add_argument("--corpora", nargs="+", choices=list(PLACEBO_CORPORA), default=list(PLACEBO_CORPORA))
    parser.add_argument("--rxjs", default="build/rxjs", help="the src directory of rxjs 7.8.2")
    parser.add_argument("--data", type=Path, default=os.environ.get("STUDYHALL_TEST_DATA", "../shared/data"))
    parser.add_argument("--out", type=Path, default="build/study")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides for every recipe")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    corpora = {"jinja2": get_package_directory("jinja2"), "rxjs": options.rxjs, "rich": get_package_directory("rich")}
    data_overrides = [
        f"datasets.mbpp={options.data / 'mbpp/mbpp.jsonl'}",
        f"retention.dataset={options.data / 'ifeval/input_data.jsonl'}",
    ]
    experiment = Experiment(corpora, options.out, data_overrides + options.set)
    for part in (part for part in PARTS if part in options.parts):
        for corpus in options.corpora[:1] if part in VARIANTS else options.corpora:
            metrics = experiment.run_part(corpus, part)
            write_json(options.out / corpus / f"{part}.json", metrics)
            print(f"{corpus}, {part}: {metrics}", flush=True)


if __name__ == "__main__":
    main()
