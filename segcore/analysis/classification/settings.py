"""The settings of `classes`, and the analysis that classifies a run's regions."""

from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, model_validator

from segcore.pipeline.analyses import AnalysisContext
from segcore.pipeline.pipelines import REGIONS, AnalysisSteps, SegmentationSteps
from segcore.pipeline.references import defer_imports
from segcore.pipeline.settings import (
    ExpressionText,
    ImageSettings,
    MethodSettings,
    Name,
    OptionalSection,
    SettingsSection,
    UserPath,
)
from segcore.pipeline.steps import EXAMPLES, IMAGE, AllImages, Step

if TYPE_CHECKING:
    from segcore.analysis.classification.annotations import find_annotated_regions
    from segcore.analysis.classification.classifier import classify_regions
    from segcore.analysis.classification.classifier_file import read_classifier
    from segcore.analysis.classification.embedding import (
        compute_region_embedding,
        transfer_embedding,
    )
    from segcore.analysis.classification.features import compute_region_features
    from segcore.analysis.classification.outputs import (
        add_class_columns,
        compute_class_fractions,
        measure_planes,
    )
    from segcore.analysis.classification.rules import add_rule_columns, apply_rules
    from segcore.analysis.classification.supervised import fit_supervised_classifier
    from segcore.analysis.classification.unsupervised import fit_unsupervised_classifier
else:
    defer_imports(globals())

SAMPLED_IMAGES = 500
# Keys in `AnalysisSteps.results`.
CLASSIFIER, CLASSIFICATION, CLASS_FRACTIONS = "classifier", "classified", "class fractions"


class ClassesSettings(SettingsSection):
    """Sort the regions of all images into the same classes."""

    count: Annotated[int, Field(ge=2, le=255)] | None = None
    examples: UserPath | None = None
    model: UserPath | None = None
    rules: OptionalSection[Annotated[dict[Name, ExpressionText], Field(max_length=100)]] = {}
    fine: bool = True

    @model_validator(mode="after")
    def _validate_single_mode(self) -> Self:
        modes = [key for key in ("count", "examples", "model", "rules") if getattr(self, key)]
        if len(modes) > 1:
            raise ValueError(f"set only one of {' and '.join(modes)}")
        return self

    @property
    def is_enabled(self) -> bool:
        """Whether regions are classified by a fitted classifier, which needs their features."""
        return bool(self.count or self.examples or self.model)

    @property
    def has_classes(self) -> bool:
        """Whether regions are classified, by a classifier or by rules."""
        return self.is_enabled or bool(self.rules)

    def needs_fine_cut(self, method: MethodSettings) -> bool:
        """Return whether to replace the cut of `method` by one that seldom joins two classes."""
        has_explicit_cut = bool(method.cut_settings & method.model_fields_set)
        return self.is_enabled and self.fine and not method.has_background and not has_explicit_cut

    def add_classes(self, inputs: AnalysisSteps, context: AnalysisContext) -> AnalysisSteps:
        """Add the class columns to the table of regions, and the classifier to the results.

        Args:
            inputs: The output of the previous analysis.
            context: The run's settings and segmentation steps.
        """
        if self.rules:
            return self._add_rule_classes(inputs)
        if not self.is_enabled:
            return inputs
        layer = inputs.layers[REGIONS]
        features = build_features_step(context.image_settings, context.steps, layer)
        results = self._build_classifier_steps(layer, features, context.image_settings.seed)
        classified = Step(None, classify_regions, features=features, classifier=results[CLASSIFIER])
        measured = Step("describe", measure_planes, segmentation=inputs.tables[REGIONS])
        table = Step(
            None, add_class_columns, measured=measured, segmentation=layer, classified=classified
        )
        fractions = Step(None, compute_class_fractions, segmentation=table, classified=classified)
        results |= {
            "features": features,
            "measured": measured,
            CLASSIFICATION: classified,
            CLASS_FRACTIONS: fractions,
        }
        return inputs.with_steps(tables={REGIONS: table}, results=results)

    def _add_rule_classes(self, inputs: AnalysisSteps) -> AnalysisSteps:
        rules = list(map(list, self.rules.items()))  # a list, since their order is significant
        classified = Step(None, apply_rules, layer=inputs.tables[REGIONS], rules=rules)
        table = Step(None, add_rule_columns, layer=inputs.tables[REGIONS], classified=classified)
        fractions = Step(None, compute_class_fractions, segmentation=table, classified=classified)
        results = {CLASSIFICATION: classified, CLASS_FRACTIONS: fractions}
        return inputs.with_steps(tables={REGIONS: table}, results=results)

    def _build_classifier_steps(self, layer: Step, features: Step, seed: int) -> dict[str, Step]:
        if self.model:
            return {CLASSIFIER: Step("classifier", read_classifier, path=self.model)}
        sample = AllImages(features=features, skip_failed=True, max_images=SAMPLED_IMAGES)
        if self.count:
            classifier = Step(
                "classifier",
                fit_unsupervised_classifier,
                images=sample,
                count=self.count,
                seed=seed,
            )
            return {CLASSIFIER: classifier}
        annotations = Step(
            "describe",
            find_annotated_regions,
            source=EXAMPLES,
            image=IMAGE,
            segmentation=layer,
            features=features,
        )
        classifier = Step(
            "classifier",
            fit_supervised_classifier,
            annotated_images=AllImages(annotations=annotations, skip_failed=True),
            images=sample,
            seed=seed,
        )
        return {"marks": annotations, CLASSIFIER: classifier}


def build_features_step(
    image_settings: ImageSettings, steps: SegmentationSteps, layer: Step | None = None
) -> Step:
    """Build the step that gives the regions' features.

    Args:
        image_settings: The run's settings, which select the bands.
        steps: Its segmentation steps. The features include any embedding that their tiles keep.
        layer: The step that provides the regions. The default is `steps.segmentation`.
    """
    layer = layer or steps.segmentation
    network_arguments: dict[str, Any] = {}
    if steps.tiled and steps.tiled.has_embedding:
        network_arguments["region_size"] = steps.tiled.region_size or 0
        embedding = Step(
            None,
            compute_region_embedding,
            model_path=steps.tiled.model_path,
            grid=steps.tiled.grid,
            tiles=steps.tiled.fragments,
            candidates=steps.candidates,
            selection=steps.selection,
        )
        network_arguments["embedding"] = Step(
            None, transfer_embedding, embedding=embedding, source=steps.segmentation, target=layer
        )
    return Step(
        "describe",
        compute_region_features,
        segmentation=layer,
        bands=image_settings.bands,
        **network_arguments,
    )
