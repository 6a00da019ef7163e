"""The model card: what a model file says about itself, as JSON under the ONNX metadata key `milkwatch`."""

from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, ValidationError, model_validator

from milkwatch_edge.axis import AxisUnit, Signal, checked
from milkwatch_edge.errors import InputError, problems

FORMAT = 1
FAMILIES = 4  # of disturbance, for each of which the output `errors` has a column for each target
METADATA_KEY = "milkwatch"
LEAST_RMSE = 1e-30  # a lab result's error is divided by it and squared, which must not overflow

Positive = Annotated[float, Field(gt=0)]
Name = Annotated[str, Field(min_length=1, max_length=200)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Axis(Record):
    """Channel positions in the order of the training file. Unit and signal are null where it did not say."""

    values: tuple[float, ...]
    unit: AxisUnit | None = None
    signal: Signal | None = None

    @model_validator(mode="after")
    def _is_monotonic(self) -> Self:
        checked(self.values)
        return self


class Errors(Record):
    """Figures of predicted minus reference, over rows that the search never saw."""

    rows: int
    rmse: Annotated[Positive, AfterValidator(lambda rmse: max(rmse, LEAST_RMSE))]
    bias: float
    median_absolute: float
    r2: float


class Target(Record):
    """A numeric output. `minimum` and `maximum` span the references it was calibrated on."""

    name: Name
    unit: str | None = None
    minimum: float
    maximum: float
    validation: Errors
    validation_with_screened: Errors
    method: str = ""


class Classes(Record):
    """A class output. `labels` name the columns of `probabilities`, and both axes of `confusion`.

    `confusion` counts held-out rows by true class, then by likeliest class; `unknown` is the share of those rows that
    would be called unknown: their likeliest class is under `threshold`, or their `novelty` is over 1.
    """

    name: Name
    labels: tuple[Name, ...] = Field(min_length=2)
    threshold: float
    calibrated: bool
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    confusion: tuple[tuple[int, ...], ...]
    unknown: float
    method: str = ""


class Limits(Record):
    """The monitor's limits, each passed by `confidence` of good new spectra.

    `bands` holds the axis ends of each column of the outputs `q_bands` and `t2_bands`.
    """

    t2: Positive
    q: Positive
    confidence: float
    monitor: str
    components: int
    bands: tuple[tuple[float, float], ...] = Field(min_length=1)


class Disturbance(Record):
    """Something whose size the model estimates in every spectrum: `shift`, `blur`, `gain`, `baseline`, `tilt`,
    `diluent`, or a `contaminant` by its own name. docs/calibrating.md gives each one's unit.

    `sd` is that of the estimate on undisturbed spectra. A size beyond `limit`, if there is one, flags the reading.
    """

    name: Name
    contaminant: bool = False
    sd: Positive
    limit: Positive | None = None

    @property
    def is_added(self) -> bool:
        """Whether it is a substance, of which there cannot be less than none."""
        return self.contaminant or self.name == "diluent"

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if not (self.contaminant or self.name in ("shift", "blur", "gain", "baseline", "tilt", "diluent")):
            raise ValueError("it is of no known kind")
        return self


class Disturbances(Record):
    """The columns of the outputs `disturbances` and `matches`, the SDs of `errors`, and the axis of `residuals`."""

    kinds: tuple[Disturbance, ...] = Field(min_length=1)
    error_sds: tuple[Positive, ...]
    axis: tuple[float, ...]


class Screened(Record):
    """A row left out of training: for one target, or for all of them where `target` is null."""

    row: int
    sample: str
    target: str | None
    reason: str


class Training(Record):
    """The data behind the model. `folds` says what was held out together, such as "5 folds by sample"."""

    sha256: str
    rows: int
    samples: int
    folds: str
    simulated: bool = False
    screened: tuple[Screened, ...] = ()
    fingerprints: str = ""  # a short hash of each spectrum, separated by spaces


class Probe(Record):
    """A spectrum and its expected outputs, each flattened."""

    spectrum: tuple[float, ...]
    outputs: dict[str, tuple[float, ...]]


class Card(Record):
    format: int = FORMAT
    name: Name
    axis: Axis
    targets: tuple[Target, ...]
    classes: Classes | None = None
    limits: Limits
    disturbances: Disturbances | None = None  # absent from a file that was trained without these checks
    training: Training
    recipe: dict[str, JsonValue]
    versions: dict[str, str]
    probe: Probe
    transfer: dict[str, JsonValue] | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len({target.name for target in self.targets}) != len(self.targets):
            raise ValueError("two targets have the same name")
        if not (self.targets or self.classes):
            raise ValueError("it has neither targets nor classes")
        if self.disturbances and len(self.disturbances.error_sds) != FAMILIES * len(self.targets):
            raise ValueError("it has not one error SD for each family and target")
        if len(self.probe.spectrum) != len(self.axis.values):
            raise ValueError("the probe spectrum is not as long as the axis")
        return self


class _Version(BaseModel):
    format: int = Field(ge=1)


def parse_card(text: str) -> Card:
    """Read a card, refusing one of a later format before its fields can mislead."""
    try:
        if (version := _Version.model_validate_json(text).format) > FORMAT:
            raise InputError(
                f"its format is version {version}, and this milkwatch reads up to {FORMAT}; upgrade milkwatch"
            )
        return Card.model_validate_json(text)
    except ValidationError as error:
        raise InputError(f"its card is damaged: {problems(error)[0]}") from None
