"""From what a user gives, settings or a module of their own, to a `StepNetwork`."""

import flax.linen as nn

from fbjax.errors import require
from fbjax.networks import custom
from fbjax.networks.architecture import Architecture, family_config
from fbjax.networks.families import CLASSIFIERS, Families
from fbjax.networks.feedback.unrolled import FeedbackNetwork
from fbjax.networks.pretrained.multiscale import MultiScaleConfig, MultiScaleNetwork
from fbjax.networks.protocol import StepNetwork

NetworkSpec = Architecture | MultiScaleConfig | nn.Module


def to_spec(module: nn.Module, outputs: int) -> NetworkSpec:
    """Checks a module that was passed as `network=`. A `FeedbackNetwork` is its architecture."""
    if type(module) is FeedbackNetwork:
        require(module.classes == outputs, f"The network needs classes={outputs}.")
        return module.architecture
    custom.check_module(module)
    return module


def build_network(spec: NetworkSpec, outputs: int, families: Families = CLASSIFIERS) -> StepNetwork:
    """The network, with this many classes or joints."""
    if isinstance(spec, Architecture):
        return families[spec.network].network(family_config(spec, families), outputs)
    if isinstance(spec, MultiScaleConfig):
        return MultiScaleNetwork(spec, outputs)
    return custom.CustomNetwork(spec, outputs)
