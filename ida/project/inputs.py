"""The source and the target that a fit gets: under today's class names, pooled and checked."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from ida.data.checks import drop_or_refuse_unreadable, validate, with_pixel_scale
from ida.data.classes import class_key
from ida.data.domain import Domain, pool
from ida.data.matching import match_domains
from ida.data.shortcuts import colour_shortcut
from ida.data.target_labels import is_unknown
from ida.errors import DataError
from ida.files import digest_of, digest_of_list
from ida.fitting.parent import parent_source
from ida.fitting.settings import RunSettings
from ida.models.model import Model
from ida.project.catalogue import Catalogue, with_ids
from ida.project.events import NONE_OF_THESE
from ida.project.history import History
from ida.workspace import Workspace

_FEWEST_OF_A_CLASS = 3


@dataclass(frozen=True, eq=False)
class Inputs:
    source: Domain
    target: Domain
    """With any labels that it has, which only score the result."""
    warnings: list[str]
    parent: Model | None
    """The saved model that stands in for the source, under today's class names."""
    batches: list[str]
    """For each row of the target."""
    source_digest: str
    """Of the images and their classes, whatever those are called."""

    @cached_property
    def rows(self) -> dict[str, int]:
        """By id. A copy of an image is that image, and the first stands for it."""
        rows: dict[str, int] = {}
        for row, sample in enumerate(self.target.samples):
            rows.setdefault(sample.digest, row)
        return rows

    @cached_property
    def images(self) -> dict[str, list[str]]:
        """The ids in each batch."""
        images: dict[str, list[str]] = {name: [] for name in self.batches}
        for image, row in self.rows.items():
            images[self.batches[row]].append(image)
        return images

    def with_some_of_the_source(self, count: int) -> "Inputs":
        """About so many images, and the same number of each class as far as it has them."""
        samples = self.source.samples
        taken = Counter[str | None]()
        each = max(_FEWEST_OF_A_CLASS, count // max(1, len(self.source.classes)))
        rows = []
        for row in sorted(range(len(samples)), key=lambda row: samples[row].digest):
            taken[samples[row].label] += 1
            if taken[samples[row].label] <= each:
                rows.append(row)
        return replace(self, source=self.source.take(sorted(rows)))

    @cached_property
    def batch_digests(self) -> dict[str, str]:
        return {name: digest_of_list(sorted(images)) for name, images in self.images.items()}


def awaiting_images(history: History) -> list[str]:
    """The classes that were added, and that no answer shows yet."""
    classes = history.classes
    answered = {classes.text_of(answer.label) for answer in history.settled.values()}
    added = (name for i, name in classes.names.items() if i in classes.added - classes.dropped)
    return [name for name in dict.fromkeys(added) if name not in answered]


def checked_inputs(
    catalogue: Catalogue,
    parent: Model | None,
    history: History,
    settings: RunSettings,
    workspace: Workspace,
) -> Inputs:
    """Each side pooled, and matched with the other. The answers may add classes."""
    classes = history.classes
    targets = [with_ids(domain, history.aliases) for domain in catalogue.batches.values()]
    sources = [with_ids(domain, history.aliases) for domain in catalogue.sources]
    labels = ((s.digest, s.label) for domain in sources for s in domain.samples)
    images = sorted((image, classes.source_id(name)) for image, name in labels if name)
    source_digest = digest_of([images, parent and parent.card.run_key])
    if parent:
        parent = parent.with_classes(map(classes.today, parent.classes))
        sources = [parent_source(parent, pool(targets))]
    else:
        # Each source may come from another camera, and so gets its own pixel scale.
        sources = [with_pixel_scale(classes.applied_to(one), workspace) for one in sources]

    answered = (classes.text_of(answer.label) for answer in history.settled.values())
    others = [*filter(None, answered), *(classes.names[i] for i in classes.added | classes.dropped)]
    added = [name for name in others if not is_unknown(name, ())]
    says_none = any(answer.label == NONE_OF_THESE for answer in history.settled.values())
    open_set = settings.unknown or says_none
    warnings: list[str] = []
    warn = (lambda _: None) if parent else warnings.append
    targets = [classes.applied_to(domain) for domain in targets]
    matched = match_domains(sources, targets, added, open_set, warn)
    source, target = _readable(matched, workspace, settings.skip_unreadable)
    warnings += validate(source, target, workspace, parent is not None)
    warnings += filter(None, [colour_shortcut(source, target, workspace)])

    held = set(map(class_key, source.classes))
    by_name = [name for name in awaiting_images(history) if class_key(name) not in held]
    source = replace(source, declared=(*source.declared, *by_name))
    source = replace(source, former_names=classes.former_names)
    batch_of = catalogue.batch_by_path()
    batches = [batch_of[sample.path] for sample in target.samples]
    return Inputs(source, target, warnings, parent, batches, source_digest)


def _readable(sides: tuple[Domain, Domain], workspace: Workspace, skip: bool) -> list[Domain]:
    """Both sides are checked before either is refused, so one message lists every file."""
    readable = []
    faults = []
    for domain in sides:
        try:
            readable.append(drop_or_refuse_unreadable(domain, workspace, skip=skip))
        except DataError as error:
            faults.append(str(error))
    if faults:
        raise DataError("\n".join(faults))
    return readable
