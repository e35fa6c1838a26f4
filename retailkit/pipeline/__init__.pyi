from .adaptation import AdaptationResult, run_adaptation
from .build import BuildResult, BuildStep, build_project
from .catalogue import CatalogueResult, train_from_catalogue
from .check import CheckResult, check_dataset
from .demo import DemoResult, run_demo
from .status import StatusPart, StatusResult, project_status
from .teaching.detector_teaching import TeachResult, teach_detector
from .video.video_prediction import ProductPass, VideoResult, predict_video

__all__ = [
    "AdaptationResult",
    "BuildResult",
    "BuildStep",
    "CatalogueResult",
    "CheckResult",
    "DemoResult",
    "ProductPass",
    "StatusPart",
    "StatusResult",
    "TeachResult",
    "VideoResult",
    "build_project",
    "check_dataset",
    "predict_video",
    "project_status",
    "run_adaptation",
    "run_demo",
    "teach_detector",
    "train_from_catalogue",
]
