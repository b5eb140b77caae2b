"""NeXus: the chain of attributes that leads to a file's default signal."""

import h5py

from tensorcli.formats.hdf5.common import attribute

MOST_STEPS = 8


def default_signal(group: h5py.Group, path: str) -> str | None:
    for _ in range(MOST_STEPS):
        if not (name := _next_step(group)):
            return None
        path, item = f"{path.rstrip('/')}/{name}", group.get(name)
        if not isinstance(item, h5py.Group):
            return path
        group = item
    return None


def _next_step(group: h5py.Group) -> str | None:
    """What the group points to or, in a file without such pointers, the only child that can lead on."""
    for key in ("signal", "default"):
        if isinstance(name := attribute(group, key), str) and name and name in group:
            return name
    own = str(attribute(group, "NX_class"))
    if own == "NXdata":
        children = [name for name in group if _marked(group, name, "signal", "1")]
    elif own == "NXentry" or (group.name == "/" and len(group) <= 64):
        wanted = "NXdata" if own == "NXentry" else "NXentry"
        children = [name for name in group if _marked(group, name, "NX_class", wanted)]
    else:
        return None
    return children[0] if len(children) == 1 else None


def _marked(group: h5py.Group, name: str, key: str, value: str) -> bool:
    try:
        return str(attribute(group[name], key)) == value
    except KeyError, RuntimeError, OSError:  # a link that leads nowhere
        return False
