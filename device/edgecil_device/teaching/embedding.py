"""Makes a lesson's examples on every core: in processes for many recordings, and else on threads."""

from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial

from edgecil_core.domains.domain import Domain
from edgecil_core.heads.examples import ExampleMaker
from edgecil_core.parallel import cores
from edgecil_device.engines.backbone import Backbone

# Each has its own copy of a small backbone.
_MOST_THREADS = 4


def thread_pool() -> Executor:
    """It starts no thread until it gets work, so a fork before that is safe."""
    return ThreadPoolExecutor(min(cores(), _MOST_THREADS))


def example_maker(backbone: Backbone, domain: Domain, pool: Executor) -> ExampleMaker:
    own, graph = backbone.in_this_process(), backbone.graph
    # A large backbone has threads of its own. One without bands spends its time in Python, which threads cannot share.
    if own is not backbone or graph.is_large or graph.input_bands == 1:
        return ExampleMaker(own.embedder(domain))
    embed_all = partial(pool.map, lambda crop: own.embedder(domain).embed_crop(crop))
    return ExampleMaker(own.embedder(domain), embed_all=embed_all)
