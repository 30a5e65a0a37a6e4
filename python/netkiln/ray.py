"""Batch inference on Ray Data. Install netkiln[ray].

dataset.map_batches(Predictor, fn_constructor_args=["model.onnx"], batch_size=32, num_cpus=2)
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from netkiln._arrays import Array
from netkiln._errors import Error
from netkiln._model import load
from netkiln._source import Path

try:
    import ray
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("netkiln.ray needs Ray: pip install 'netkiln[ray]'") from error

__all__ = ["Predictor"]


def _cpu_share() -> int:
    """The CPUs that Ray gave this worker; 0 in any other process."""
    if not ray.is_initialized():
        return 0
    context = ray.get_runtime_context()
    if context.worker.mode != ray.WORKER_MODE:
        return 0
    return max(1, int(context.get_assigned_resources().get("CPU", 1)))


class Predictor:
    """Ray makes one in each worker, and it loads `source` once, with `options` as for `load`.

    The columns named after the model's inputs are replaced by its outputs, and the rest are kept.
    With `images`, the input comes from the JPEG or PNG files that this column names, and a column
    "error" is added. It is empty, except where a file is unreadable and the outputs are NaN or 0.
    """

    def __init__(self, source: Path, *, images: str | None = None, **options: Any) -> None:
        options.setdefault("threads", _cpu_share())
        self.model = load(source, **options)
        self._images = images
        if self.model.state():
            raise Error(
                f"{source} has state, so its results would depend on how Ray deals out rows"
            )
        for port in (*self.model.inputs, *self.model.outputs):
            if not port.shape:
                raise Error(f"'{port.name}' of {source} is a scalar, and has no rows", "type")

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        names = [self._images] if self._images else [port.name for port in self.model.inputs]
        if not set(names) <= set(batch):
            raise Error(f"the model needs the columns {names}, and the rows have {list(batch)}")
        if self._images:
            kept, added = dict(batch), self._from_files(batch[self._images])
        else:
            kept = {name: column for name, column in batch.items() if name not in names}
            added = self._predict([np.asarray(batch[name]) for name in names])
        if clashes := sorted(kept.keys() & added.keys()):
            raise Error(f"the rows already have the columns {clashes}; rename or drop them first")
        return kept | added

    def _blank(self, rows: int) -> dict[str, Array]:
        return {
            port.name: np.empty(
                (rows, *(size if isinstance(size, int) else 0 for size in port.shape[1:])),
                port.dtype.replace("bfloat16", "float32"),
            )
            for port in self.model.outputs
        }

    def _predict(self, inputs: list[Array]) -> dict[str, Array]:
        """A model with a fixed batch gets the rows in pieces, of which the last is padded."""
        rows, fixed = len(inputs[0]), self.model.inputs[0].shape[0]
        if not rows:
            return self._blank(0)
        size = fixed if isinstance(fixed, int) else rows
        pieces = []
        for start in range(0, rows, size):
            if start + size <= rows:
                result = self.model(*(x[start : start + size] for x in inputs))
            else:
                taken = np.arange(start, start + size)
                result = self.model(*(x.take(taken, 0, mode="clip") for x in inputs))
            pieces.append(result if isinstance(result, tuple) else (result,))
        columns = {}
        for port, parts in zip(self.model.outputs, zip(*pieces, strict=True), strict=True):
            if len(parts[0]) != size:
                raise Error(f"'{port.name}' has {len(parts[0])} rows for {size} of input", "type")
            columns[port.name] = (np.concatenate(parts) if parts[1:] else parts[0])[:rows]
        return columns

    def _from_files(self, paths: Array) -> dict[str, Array]:
        pictures, errors = [], np.full(len(paths), "", object)
        for row, path in enumerate(paths):
            try:
                pictures.append(self.model.read_image(path))
            except Error as error:
                if error.code == "memory" or "carries no preprocessing" in str(error):
                    raise  # not the file's fault
                errors[row] = str(error)
        found = self._predict([np.concatenate(pictures)]) if pictures else self._blank(0)
        columns = {}
        for name, values in found.items():
            filler = np.nan if values.dtype.kind == "f" else 0
            columns[name] = np.full((len(paths), *values.shape[1:]), filler, values.dtype)
            columns[name][errors == ""] = values
        return columns | {"error": errors}
