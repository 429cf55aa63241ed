from .analysis.measurement.label_arrays import measure_regions
from .analysis.tracking.linking import track_objects
from .api.evaluation import evaluate
from .api.fitting import fit_model
from .api.prediction import Prediction
from .api.segmenter import Segmenter, segment
from .core.errors import DataError, UsageError
from .methods.felzenszwalb.settings import FelzenszwalbSettings
from .methods.gest.settings import GestSettings
from .methods.learned.settings import DeepSettings, LearnedSettings
from .methods.objects.settings import ObjectsSettings
from .methods.pmcfa.settings import PmcfaSettings
from .methods.redundancy.settings import RedundancySettings
from .results import open_run

__version__: str
__all__ = [
    "DataError",
    "DeepSettings",
    "FelzenszwalbSettings",
    "GestSettings",
    "LearnedSettings",
    "ObjectsSettings",
    "PmcfaSettings",
    "Prediction",
    "RedundancySettings",
    "Segmenter",
    "UsageError",
    "evaluate",
    "fit_model",
    "measure_regions",
    "open_run",
    "segment",
    "track_objects",
]
