"""A run is named by all that its weights depend on, and by nothing else."""

from dataclasses import dataclass

from cvgl.datasets.columns import short_hashes
from cvgl.experiments.jobs import Plan
from cvgl.experiments.study import Study, Training
from cvgl.models.base import storable, weight_options
from cvgl.models.card import FORMAT_1_CODE, UNCHANGED_CODE, Card, with_hashes
from cvgl.utils.hashes import digest, file_digests


@dataclass(frozen=True)
class Identity:
    card: Card
    prefix: str  # of its folder's name
    source_weights: str | None = None  # the SHA-256 of the file that --checkpoint or --init named
    train_fingerprint: str | None = None
    contents: str | None = None  # a hash of a model, or of features, that cvgl did not make

    @property
    def key(self) -> str:
        return digest(self.card.lineage, self.card.seed, self.source_weights or self.contents)


def identify(plan: Plan, study: Study, training: Training | None) -> Identity:
    earlier = plan.card
    source_weights = file_digests([str(plan.source)])[0] if plan.source else None
    card = Card(
        method=plan.method_name,
        code=plan.method.code(),
        preset=plan.preset,
        recipe=storable(plan.recipe),
        changes=plan.changes,
        seed=plan.job.seed,
    )
    # The lineage leaves out this run's seed, and so the hash of weights that the same seed made before.
    lineage: list[object] = [card.method, card.code, weight_options(plan.recipe)]
    if earlier:
        history = {"trained_on", "train_complete", "seen_images", "tainted_images", "caveats"}
        card = card.model_copy(update=earlier.model_dump(include=history))
        earlier_code = UNCHANGED_CODE if earlier.code == FORMAT_1_CODE else earlier.code
        if earlier.trained_on and earlier_code != card.code:
            card.caveats = [*card.caveats, f"trained with code {earlier.code}"]
        lineage += [earlier.lineage, earlier.recipe if earlier.format_version == 1 else None]
        if not training:
            card.seed = earlier.seed
        elif earlier.seed != card.seed:
            lineage.append(earlier.seed)
    elif plan.source:
        card.trained_on = [plan.source.name]
        lineage.append(source_weights)
    if training:
        card.trained_on = [*card.trained_on, training.name]
        card.train_complete &= not study.data.gaps
        card.seen_images = with_hashes(card.seen_images, short_hashes(training.table))
        card.tainted_images = with_hashes(card.tainted_images, study.leaks_of(training.subset).tainted)
        lineage += [training.fingerprint, plan.precision]
    card.lineage = digest(*lineage)
    prefix = "-".join(filter(None, (card.method, study.dataset.name, training.subset if training else None)))
    return Identity(card, prefix, source_weights, training.fingerprint if training else None)
