import functools
import gc
import os
import shutil

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings

from dbx_edge.calibration.phantom import phantom_tiles
from dbx_edge.calibration.phantom_slide import write_slide
from dbx_edge.calibration.tiles.sample import Sample
from dbx_edge.export.exporter import export
from dbx_edge.runtime.bundle.schema import Tiling
from tests import samples

# UMAP takes far longer to compile than to run on the tests' few tiles.
os.environ["NUMBA_DISABLE_JIT"] = "1"

# Tracing makes millions of small objects, and collecting them so often takes a tenth of its time.
gc.set_threshold(50_000)

pytest_plugins = ["tests.stand_in.fixtures", "tests.runtime.browsers"]
pytest.register_assert_rewrite("tests.runtime.contract", "tests.runtime.cuda_contract")

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DBX_EDGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module", autouse=True)
def _libraries_kept_from_the_collector():
    """Each export collects garbage. Going through all that has been imported would take a second each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _phantoms_drawn_once():
    """Every export draws the same phantoms for its probes and its gate, which takes it a second."""
    remembered = functools.lru_cache(12)(phantom_tiles)

    def copied(*arguments):
        return tuple(array.copy() for array in remembered(*arguments))

    with pytest.MonkeyPatch.context() as patch:
        for module in ("calibration.tiles.sample", "export.assembly"):
            patch.setattr(f"dbx_edge.{module}.phantom_tiles", copied)
        yield


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """`once(name, build)` gives a path that `build(path)` has filled, in whichever test process asked first."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def shared(name, build):
        path, done = root / "shared" / name, root / "shared" / f"{name}.done"
        with FileLock(root / "shared" / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(path, ignore_errors=True)
                build(path)
                done.touch()
        return path

    return shared


@pytest.fixture(scope="session")
def tiny_encoders(once):
    return once("tiny-vit", samples.save_tiny_vit), once("tiny-cnn", samples.save_tiny_cnn)


@pytest.fixture(scope="session")
def checkpoint(once, tiny_encoders):
    """Heads fitted on two tiny random encoders: a model that tells phantom tiles apart, in milliseconds."""
    from dbx_edge.models.checkpoint import Checkpoint
    from dbx_edge.models.training_settings import Schedule
    from dbx_edge.training.classifier.fit import fit
    from dbx_edge.training.classifier.recipe import Recipe
    from dbx_edge.training.data.reading import Source, read_dataset
    from dbx_edge.training.data.splits import Protocol

    def build(folder):
        dataset = read_dataset(Source(once("masked", samples.save_masked_images), mpp=0.5, phantoms=240))
        schedule = Schedule(epochs=25, label_smoothing=0.1)
        recipe = Recipe(tuple(map(str, tiny_encoders)), augmentation="colour", views=2, schedule=schedule)
        fit(dataset, folder, recipe, Protocol("slide"), demonstration=True)

    return Checkpoint.open(once("tiny", build))


@pytest.fixture(scope="session")
def torch_model(checkpoint):
    from dbx_edge.models.weights import load_model

    return load_model(checkpoint)


@pytest.fixture(scope="session")
def sample(once):
    """Enough tiles for a verdict. They are phantoms, passed off as real so that the whole gate applies."""
    tiles = np.load(once("tiles.npy", lambda file: np.save(file, phantom_tiles(464, Tiling(), seed=7)[0])))
    return Sample(tiles[:64], tiles[64:], real=True)


@pytest.fixture(scope="session")
def expected(torch_model, sample):
    """Each graph's output in PyTorch, for the first of the sample's gate tiles."""
    import torch

    tiles, heads = torch.from_numpy(sample.gate[:100]), torch_model.heads
    embedding, vision = torch_model.embed(tiles)
    logits = {"knowledge_block": heads.knowledge_block(embedding), "vision": heads.vision(vision)}
    return {name: values.numpy() for name, values in ({"embedding": embedding} | logits).items()}


@pytest.fixture(scope="session")
def exported(once, checkpoint):
    """The tiny model's bundle with FP32 and FP16. Do not change it: `bundle` is a copy for that."""
    return once("exported", lambda folder: export(str(checkpoint.folder), folder))


@pytest.fixture(scope="session")
def calibrated(once, exported, sample):
    """The same with INT8 that has passed the gate. Do not change it: `int8_bundle` is a copy for that."""
    from dbx_edge.calibration.calibrate import calibrate

    def build(folder):
        with pytest.MonkeyPatch.context() as patch:
            # So tiny a model gains nothing that a clock could show.
            patch.setattr("dbx_edge.calibration.lowering.search.gains_speed", lambda *_: True)
            calibrate(shutil.copytree(exported, folder), sample)

    return once("calibrated", build)


@pytest.fixture
def bundle(tmp_path, exported):
    return shutil.copytree(exported, tmp_path / "bundle")


@pytest.fixture
def int8_bundle(tmp_path, calibrated):
    return shutil.copytree(calibrated, tmp_path / "int8-bundle")


@pytest.fixture(scope="session")
def slide(once):
    return once("slides", lambda folder: write_slide(samples.SECTION, folder / "section.svs")) / "section.svs"


@pytest.fixture(scope="session")
def twin(once, exported):
    """The teacher under another name: a student that never disagrees."""
    changes = {"model_id": "twin", "name": "twin", "is_student": True}
    return once("twin", lambda folder: samples.change_manifest(shutil.copytree(exported, folder), **changes))


_FIRST = ("test_backends", "test_cells", "test_install", "test_kernel_plan", "test_hybrid", "test_fit", "test_bench")
"""While one process builds the shared bundles, the other runs files that need none. Short files fill in at the end."""


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: (*_FIRST, item.path.stem).index(item.path.stem))
