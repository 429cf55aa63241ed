"""One image's card in the gallery. templates/card.js displays these records."""

from dataclasses import dataclass

from imagecodecs import jpeg8_encode

from segcore.core.label_maps import LabelMap
from segcore.core.raster import Shape
from segcore.preprocessing.display import read_plane, render_raster
from segcore.report.blobs import BlobStore, PackedLabels
from segcore.report.ground_truth import GroundTruthLegend, load_ground_truths
from segcore.report.panel import MAX_OVERVIEW_REGIONS, Panel, PanelBuilder, PanelView
from segcore.report.views import View, select_crop_views, select_plane_views

JPEG_QUALITY = 82


@dataclass(frozen=True)
class CardView:
    """The image, ground truth and results in one view."""

    title: str
    plane: int
    window: list[tuple[int, int]]  # (start, stop) of the rows and columns, in source pixels
    shape: Shape  # as displayed
    jpeg_blob_id: int
    ground_truths: list[PackedLabels]  # empty except on plane 0
    panels: dict[str, PanelView]  # by method name


@dataclass(frozen=True)
class Card:
    """All that the gallery shows of one image."""

    name: str
    image_index: int
    rank: int  # among all images; 0 has the lowest score, or else the highest outlier score
    outlier_reasons: list[str]
    shape: Shape  # of the source image
    plane_count: int
    ground_truths: list[GroundTruthLegend]
    panels: dict[str, Panel]  # by method name
    views: list[CardView]
    initial_view_index: int


def build_card(
    builders: list[PanelBuilder],
    score_names: list[str],
    rank: int,
    outlier_reasons: list[str],
    blobs: BlobStore,
) -> Card:
    """Read and pack an image, its ground truth and each method's result.

    Args:
        builders: One for each method. The first one's bands and intensity range render the image,
            and its labels select the crops.
        score_names: The displayed scores, starting with the ranking score.
        rank: The image's position in the gallery's sort order.
        outlier_reasons: The descriptions of its outlying features.
        blobs: Receives the binary data.
    """
    first = builders[0]
    image = first.result.opened
    is_scored = any(builder.get_scores(score_names) for builder in builders)
    ground_truths = (
        load_ground_truths(first.result, first.method, score_names[0]) if is_scored else []
    )
    plane_views = select_plane_views(image)
    middle_index = len(plane_views) // 2
    middle = plane_views[middle_index]
    crops = []
    if middle.is_downsampled:
        crops = select_crop_views(middle, middle.read_labels(first.label_image))

    views = []
    for plane_view in plane_views:
        views += _build_plane_views(
            plane_view,
            crops if plane_view is middle else [],
            [labels for labels, _ in ground_truths] if plane_view.plane == 0 else [],
            builders,
            blobs,
        )
    panels = {}
    for builder in builders:
        name = builder.method.name
        panels[name] = builder.build_panel(score_names, [view.panels[name] for view in views])
    # If the overview is too dense to read, start on the first crop, which follows it.
    is_too_dense = first.row["regions"] > MAX_OVERVIEW_REGIONS
    return Card(
        name=first.row["image"],
        image_index=first.image_index,
        rank=rank,
        outlier_reasons=outlier_reasons,
        shape=image.shape,
        plane_count=image.plane_count,
        ground_truths=[legend for _, legend in ground_truths],
        panels=panels,
        views=views,
        initial_view_index=middle_index + 1 if crops and is_too_dense else middle_index,
    )


def _build_plane_views(
    plane_view: View,
    crops: list[View],
    ground_truths: list[LabelMap],
    builders: list[PanelBuilder],
    blobs: BlobStore,
) -> list[CardView]:
    """Pack a whole plane and its crops, all rendered with the contrast of the whole plane."""
    result = builders[0].result
    whole = read_plane(result.opened, plane_view.plane, max(plane_view.shape))
    card_views = []
    for view in [plane_view, *crops]:
        raster = whole if view is plane_view else result.opened.read(view.window, plane=view.plane)
        rgb = render_raster(raster, **result.display, max_size=max(view.shape), whole=whole)
        jpeg = bytes(jpeg8_encode(rgb, level=JPEG_QUALITY, subsampling="444"))
        card_view = CardView(
            title=view.title,
            plane=view.plane,
            window=[(span.start, span.stop) for span in view.window],
            shape=view.shape,
            jpeg_blob_id=blobs.add_bytes(jpeg),
            ground_truths=[
                blobs.add_labels(view.sample_labels(labels)) for labels in ground_truths
            ],
            panels={builder.method.name: builder.build_view(view, blobs) for builder in builders},
        )
        card_views.append(card_view)
    return card_views
