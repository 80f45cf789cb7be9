"""Fresh views for runs that train side by side, which pay for each batch's trunk pass once."""

import time
from collections import OrderedDict
from collections.abc import Hashable

from torch import Tensor

from gcdbench.backbones.network import Cut
from gcdbench.backbones.token_store import TokenSource, TokenStore, is_kept
from gcdbench.backbones.views import Alike
from gcdbench.provenance.plugin_code import OwnCode
from gcdbench.runtime.clock import charge

SHARED_BYTES = 10**9


class SharedTokens(TokenSource):
    """Holds the last few batches of a store."""

    def __init__(self, store: TokenStore) -> None:
        super().__init__(store.trunk, store.images)
        self._store, self.room = store, store.room
        self._recent: OrderedDict[Hashable, tuple[Tensor, float]] = OrderedDict()

    def alike(self, views: Alike, cut: Cut) -> Tensor:
        if is_kept(views, cut) or not cut.saves_work:
            return self._store.alike(views, cut)
        if (work := (views.identity, cut)) in self._recent:
            tokens, seconds = self._recent[work]
            charge(work, seconds)
            return tokens
        began = time.perf_counter()
        tokens = self._store.alike(views, cut)
        self._recent[work] = (tokens, time.perf_counter() - began)
        charge(work, 0.0)
        while len(self._recent) > max(2, SHARED_BYTES // tokens.nbytes):
            self._recent.popitem(last=False)
        return tokens

    def prefetch_alike(self, views: Alike, cut: Cut) -> None:
        # A user's transform would run while another plugin's modules are in place.
        is_users = views.augment.transform and OwnCode.current
        if not is_users and (views.identity, cut) not in self._recent:
            self._store.prefetch_alike(views, cut)
