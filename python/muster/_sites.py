"""A federation of sites, each of which runs `muster site` and keeps its own file."""

from __future__ import annotations

import atexit
import os
import weakref
from collections.abc import Sequence
from typing import Any, Literal

from muster import _calls, _core
from muster._options import Tls
from muster.data import _decoded, _names

_open: weakref.WeakSet[Sites] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Otherwise the sites would take the program's end for a lost connection, and not for the end of the run."""
    for sites in list(_open):
        sites.close()


class Sites:
    """Listens for sites. Give it to `muster.torch.train` in place of the clients, or `invoke` any computation on it.

    address: HOST:PORT, at which the sites join. Beyond loopback it needs `tls`, with all three files.
    sites: How many there are, or their names.
    secure: Each site masks its part of every sum, so that only the total can be read.
    min_sites, timeout, patience, approval_timeout: When a site is left out. The last three are in seconds.

    The others say how the sites' columns become batches, as the flags of `muster train` do. `label_column` may be a
    list, such as ["time", "event"].
    """

    def __init__(
        self,
        address: str,
        sites: int | Sequence[str],
        *,
        secure: bool = False,
        tls: Tls | None = None,
        min_sites: int | None = None,
        timeout: float | None = None,
        patience: float | None = None,
        approval_timeout: float | None = None,
        label_column: str | Sequence[str] = (),
        ignore_columns: Sequence[str] = (),
        category_columns: Sequence[str] = (),
        classes: Sequence[str | int] = (),
        missing: Literal["error", "drop", "fill"] = "error",
        regression: bool = False,
        standardize: bool = False,
        test_share: float | None = None,
    ) -> None:
        self._table = table = _core.TableOptions()
        table.label_column, table.standardize, table.test_share = (
            ",".join(_names(label_column)),
            standardize,
            test_share,
        )
        table.ignore_columns, table.category_columns = _names(ignore_columns), _names(category_columns)
        table.set_missing(missing)
        if regression:
            table.set_regression()
        self._classes, self._drops_missing = [str(name) for name in classes], missing == "drop"
        count, names = (sites, []) if isinstance(sites, int) else (0, _names(sites))
        self._sites = _core.Sites(address, count, names, secure, tls, min_sites, timeout, patience, approval_timeout)
        _open.add(self)
        self.encoding: dict[str, Any] = {}
        """What the last trainer's sites agreed on, as in the file that `muster train --save` writes."""

    @property
    def address(self) -> str:
        """With the port that was taken."""
        return self._sites.address

    def wait(self) -> dict[str, int]:
        """Waits until the sites have joined, as the other methods do, and gives the number of rows of each."""
        return self._sites.wait()

    def stats(self, columns: Sequence[str] = (), *, bins: int = 10) -> dict[str, dict[str, Any]]:
        """What `muster stats` tells of each column. A histogram is a list of (low, high, count)."""
        return self._sites.statistics(_names(columns), self._table, bins)

    def data(self, member: str | _core.Type, columns: Sequence[str] = ()) -> _core.SiteColumns:
        """An argument at the clients, which stands for all the rows of some columns at each site.

        `data("float32[?]", "age")` is one column. Without `columns`, each tensor of a type such as
        "<age=float32[?],sex=string[?]>" is the column of its name. A sequence gives batches, or single rows.
        """
        return self._sites.data(member, _names(columns), self._drops_missing)

    def invoke(self, computation: _core.Computation, /, *arguments: Any, **named: Any) -> Any:
        """As `Runtime.invoke`, with each site as one client."""
        arguments, named = _calls.by_position(computation, arguments, named)
        return self._native().call(computation, arguments, named, len(self.wait()))

    def close(self) -> None:
        """Cancels the calls in progress, and tells the sites that the run is over."""
        self._sites.close()

    def __enter__(self) -> Sites:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _native(self) -> _core.Runtime:
        """For the native module's `RuntimeOf`."""
        runtime: _core.Runtime = self._sites.runtime
        return runtime

    def _agree(
        self, batch: _core.Type | None, *, tests: bool, checkpoint: str | os.PathLike[str] | None
    ) -> _core.SiteClients:
        """Without a type, the batch is the sites' arrays, or the features and the labels of their tables."""
        clients = self._sites.agree(batch, self._table, self._classes, tests, checkpoint)
        self.encoding = {name: _decoded(values) for name, values in clients.encoding.items()}
        return clients
