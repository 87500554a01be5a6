"""The steps before training: download, validate, colour, cache features."""

from itertools import chain
from typing import NamedTuple

from ida.console import log
from ida.data.checks import of_source_classes, validate
from ida.data.domain import Domain, Sample
from ida.project.fitting.settings import RunSettings
from ida.studies.datasets.colored import check_colored, write_colored
from ida.studies.plan import Plan
from ida.workspace import Workspace


def download(plan: Plan) -> dict[str, str]:
    """Fetch or read every domain, and return its digest."""
    return {
        reference: task.loader.domain(reference).digest
        for task, _ in plan.seeded_tasks
        for reference in (*task.sources, *task.targets, *task.unseen)
    }


def validate_data(plan: Plan) -> list[str]:
    """Run the data checks on every task, and return their warnings."""
    pairs = {task.plain_domains(): None for task, _ in plan.seeded_tasks}
    for task in (task for task, _ in plan.seeded_tasks if task.unseen):
        pairs[task.plain_domains()[0], task.unseen_domain()] = None
    found = (validate(s, of_source_classes(t, s), plan.workspace) for s, t in pairs)
    warnings = list(dict.fromkeys(chain(*found)))
    # A domain takes part in many tasks, and its files need naming only once.
    named: set[str] = set()
    for warning in warnings:
        files = set(warning.splitlines()[1:4])
        if not files or not files <= named:
            log.warning(warning)
        named |= files
    return warnings


def colour(plan: Plan) -> dict[str, str]:
    """Build and check each coloured task, and return the folder of each one's manifest."""
    folders = {}
    for task, seed in plan.seeded_tasks:
        if task.colour_rate is not None:
            source, target = task.domains(seed)
            check_colored(source, target, task.colour_rate, plan.workspace)
            name = f"{source.name}-{target.name}-P{task.colour_rate}-seed{seed}-{source.digest[:8]}"
            folder = plan.workspace.colored / name.replace("/", "_")
            if not (folder / "contact-sheet.png").exists():
                write_colored(source, target, folder)
            folders[f"{task.name} seed {seed}"] = folder.name
    return folders


class Extraction(NamedTuple):
    """Images for the cache. Processes that run the same one share its work."""

    samples: list[Sample]
    settings: RunSettings
    workspace: Workspace
    at_once: int = 64
    """Few enough that the workers end together."""

    def fill(self) -> int:
        """Return how many images went through a backbone."""
        if not self.samples:
            return 0
        return self.settings.encoder().cache(self.samples, self.workspace, self.at_once)


def missing_features(plan: Plan) -> Extraction:
    samples = _images(plan)
    extractors = plan.settings.encoder().extractors if samples else ()
    caches = [extractor.cache_in(plan.workspace) for extractor in extractors]
    missing = dict.fromkeys(sample for cache in caches for sample in cache.missing(samples))
    return Extraction(list(missing), plan.settings, plan.workspace)


def _images(plan: Plan) -> list[Sample]:
    return list(
        {s.cache_key: s for domain in _image_domains(plan) for s in domain.samples}.values()
    )


def feature_recipes(plan: Plan) -> list[str]:
    """Digests of all that the cached features depend on, beside the images."""
    return [e.key for e in plan.settings.encoder().extractors] if _image_domains(plan) else []


def _image_domains(plan: Plan) -> list[Domain]:
    domains = [domain for task, seed in plan.seeded_tasks for domain in task.domains(seed)]
    domains += [task.unseen_domain() for task, _ in plan.seeded_tasks if task.unseen]
    return [domain for domain in dict.fromkeys(domains) if domain.vectors is None]
