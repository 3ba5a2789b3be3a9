# The public names. `__init__.py` reads this file, and imports each name when it is first used.

from .augment.appearance import AmplitudeMix as AmplitudeMix
from .augment.appearance import NegateChannels as NegateChannels
from .augment.appearance import RandomConvolution as RandomConvolution
from .augment.geometry import RandomCrop as RandomCrop
from .augment.geometry import RandomFlip as RandomFlip
from .commands import check_data as check_data
from .commands import doctor as doctor
from .commands import register_tfds as register_tfds
from .commands import sweep as sweep
from .commands import train as train
from .commands import tune as tune
from .deploy.exporting import Export as Export
from .deploy.exporting import export as export
from .deploy.prediction import Prediction as Prediction
from .deploy.prediction import evaluate as evaluate
from .deploy.prediction import predict as predict
from .deploy.sites import shift as shift
from .errors import InputError as InputError
from .errors import RunError as RunError
from .evaluation.shift import Shift as Shift
from .experiments.figures import Figures as Figures
from .experiments.reporting import report as report
from .methods.auglearn.method import AugLearn as AugLearn
from .methods.catalogue import register_method as register_method
from .methods.coral import CORAL as CORAL
from .methods.cutmix import CutMix as CutMix
from .methods.cutout import Cutout as Cutout
from .methods.dropblock import DropBlock as DropBlock
from .methods.erm import ERM as ERM
from .methods.irm import IRM as IRM
from .methods.mixstyle import MixStyle as MixStyle
from .methods.mldg import MLDG as MLDG
from .methods.vdn.method import VDN as VDN
from .networks.classifier import Classifier as Classifier
from .networks.registry import register_backbone as register_backbone
from .settings.base import MethodSettings as MethodSettings
from .settings.models import ModelSettings as ModelSettings
from .stepping.batch import Batch as Batch
from .stepping.implicit import hypergradient as hypergradient
from .stepping.method import Losses as Losses
from .stepping.method import Method as Method
from .training.adaptation.run import adapt as adapt

__version__: str
