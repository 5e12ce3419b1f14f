"""Embeds crops on several threads. Both engines let other threads run while they work."""

from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial

from edgecil_core.domains.domain import Domain
from edgecil_core.heads.examples import EmbedAll
from edgecil_core.parallel import cores
from edgecil_core.types import Floats
from edgecil_device.engines.backbone import Backbone

# Each has its own copy of a small backbone.
_MOST_THREADS = 4


def thread_count() -> int:
    return min(cores(), _MOST_THREADS)


def thread_pool() -> Executor:
    """It starts no thread until it gets work, so a fork before that is safe."""
    return ThreadPoolExecutor(thread_count())


def embedding_on(pool: Executor, backbone: Backbone, domain: Domain) -> EmbedAll:
    def embed(crop: Floats) -> Floats:
        return backbone.embedder(domain).embed_crop(crop)

    # A large backbone has threads of its own. One without bands spends its time in Python, which threads cannot share.
    if backbone.graph.is_large or backbone.graph.input_bands == 1:
        return partial(map, embed)
    return partial(pool.map, embed)
