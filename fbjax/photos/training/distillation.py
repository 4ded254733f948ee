"""Teaching the small passes from the full one."""

import jax
import optax

from fbjax.photos.training.heads import Head

_TEMPERATURE = 2.0
_DIVERGENCE_WEIGHT = 0.3


def distillation_loss(
    student: jax.Array, teacher: jax.Array, head: Head, variance: float
) -> jax.Array:
    """How far a small pass's features [N, features] are from the full pass's.

    The squared error keeps all that the backbone knows, which a few images cannot teach again.
    The divergence between what the full pass's `head` makes of each (Hinton et al., 2015) stresses
    what tells these classes apart.
    """
    error = optax.squared_error(student, teacher).mean() / variance
    targets = jax.nn.softmax(head(teacher) / _TEMPERATURE)
    divergence = optax.kl_divergence(jax.nn.log_softmax(head(student) / _TEMPERATURE), targets)
    return error + _DIVERGENCE_WEIGHT * divergence.mean()
