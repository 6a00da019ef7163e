"""How a model's classes compare with the table's."""

from collections.abc import Sequence

import numpy as np

from milkwatch.columns import key
from milkwatch.data.dataset import codes
from milkwatch.numerics.confusion import class_figures
from milkwatch.validation.figures import means
from milkwatch.validation.results import ClassResult
from milkwatch_edge.arrays import Indices
from milkwatch_edge.model.card import Classes
from milkwatch_edge.model.verdict import Verdict

FOREIGN = -1


def class_result(
    classes: Classes, cells: Sequence[str], samples: Indices, verdicts: Sequence[Verdict]
) -> ClassResult | None:
    """A sample's likeliest class has the highest mean probability over its replicates."""
    calls = {
        row: verdict.classification
        for row, verdict in enumerate(verdicts)
        if verdict.classification and cells[row].strip()
    }
    if not calls:
        return None
    labels = classes.labels
    exact = {label: i for i, label in enumerate(labels)}
    loose = {key(label): i for label, i in exact.items()}
    stated = np.array([exact.get(cells[row].strip(), loose.get(key(cells[row]), FOREIGN)) for row in calls])
    groups = codes(np.column_stack([samples[list(calls)], stated]))
    truth = stated[np.unique(groups, return_index=True)[1]]
    probabilities = np.array([[call.probabilities[label] for label in labels] for call in calls.values()])
    likeliest = np.argmax([means(column, groups) for column in probabilities.T], axis=0)
    refused = means(np.array([call.label is None for call in calls.values()]), groups)

    known = truth != FOREIGN
    count, foreign = int(known.sum()), int((~known).sum())
    found = class_figures(truth[known], likeliest[known], len(labels)) if count else None
    unknown = float(refused[known].mean()) if count else None
    foreign_unknown = float(refused[~known].mean()) if foreign else None
    sentences = []
    if found:
        sentences.append(
            f"The likeliest class is right for {found.accuracy:.1%} of {count} samples, "
            f"and {unknown:.1%} were called unknown."
        )
    if foreign:
        sentences.append(
            f"Of {foreign} in classes that the model lacks, {foreign_unknown:.1%} were called unknown."
        )
    return ClassResult(
        name=classes.name,
        verdict=" ".join(sentences),
        labels=labels,
        samples=count,
        accuracy=found.accuracy if found else None,
        balanced_accuracy=found.balanced_accuracy if found else None,
        macro_f1=found.macro_f1 if found else None,
        confusion=found.confusion if found else (),
        unknown=unknown,
        foreign=foreign,
        foreign_unknown=foreign_unknown,
    )
