"""What `argmax` and `argmin` add to the reducer that they share with the expression language."""

from tensorcli.core.errors import Error, counted
from tensorcli.core.regions import Shape, checked_axis


def sample_axis(shape: Shape, axis: int | None, input_dims: int | None) -> int | None:
    """The axis to reduce, where the last `input_dims` axes are one sample and `axis` counts within it."""
    if input_dims is None:
        return axis
    if input_dims > len(shape):
        raise Error(
            f"--input-dims {input_dims} is more than the {counted(len(shape), 'axis', 'axes')} of shape {shape}"
        )
    batch = len(shape) - input_dims
    return batch + checked_axis(axis or 0, shape[batch:])
