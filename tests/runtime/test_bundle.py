import pytest

from dbx_edge.runtime import Analyzer, BundleError
from dbx_edge.runtime.bundle.folder import Bundle
from tests.samples import edit_manifest


@pytest.mark.parametrize("name", ["fp32/embedding.onnx.data", "fp32/vision.onnx", "probes.npz"])
def test_a_changed_file_is_refused_with_the_remedy(name, bundle, monkeypatch, tmp_path):
    monkeypatch.setenv("DBX_EDGE_CACHE", str(tmp_path / "cache"))
    data = bytearray((bundle / name).read_bytes())
    data[len(data) // 2] ^= 1
    (bundle / name).write_bytes(data)
    with pytest.raises(BundleError, match=f"{name}.*damaged.*dbx-export"):
        Analyzer(bundle, "cpu", precision="fp32")


def test_a_missing_file_is_named(bundle):
    (bundle / "fp32/vision.onnx").unlink()
    with pytest.raises(BundleError, match=r"lacks its file fp32/vision\.onnx"):
        Analyzer(bundle, "cpu")


def test_a_newer_format_asks_for_an_upgrade(bundle):
    edit_manifest(bundle, lambda manifest: manifest.update(format=99, novelty=True))
    with pytest.raises(BundleError, match=r"format 99.*Upgrade"):
        Bundle.open(bundle)


@pytest.mark.parametrize("name", ["../probes.npz", "/etc/hostname", "C:\\probes.npz", "a/../../b", ""])
def test_a_manifest_may_name_no_file_outside_its_folder(name, bundle):
    edit_manifest(bundle, lambda manifest: manifest.update(probes=name))
    with pytest.raises(BundleError, match="not a file inside"):
        Bundle.open(bundle)


def test_graphs_out_of_order_are_refused(bundle):
    edit_manifest(bundle, lambda manifest: manifest["graphs"].reverse())
    with pytest.raises(BundleError, match="does not run before"):
        Bundle.open(bundle)


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1', "[" * 100_000])
def test_a_manifest_that_is_not_one_is_refused(text, tmp_path):
    (tmp_path / "manifest.json").write_text(text)
    with pytest.raises(BundleError, match="Copy the bundle again"):
        Bundle.open(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_saved_by_notepad_reads_the_same(encoding, bundle):
    before, file = Bundle.open(bundle).manifest, bundle / "manifest.json"
    file.write_text(file.read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
    assert Bundle.open(bundle).manifest == before


@pytest.mark.parametrize(
    "change",
    [
        lambda manifest: manifest["tiling"].update(size_um=328),
        lambda manifest: manifest["classes"][3].update(cellularity=99),
        lambda manifest: manifest["gate"][0].update(verdict="passed"),
        lambda manifest: manifest.update(status="trained"),
        lambda manifest: manifest.pop("seal"),
    ],
)
def test_an_edited_manifest_is_refused(change, bundle):
    edit_manifest(bundle, change)
    with pytest.raises(BundleError, match=r"changed since dbx-edge wrote it.*Copy the bundle again"):
        Bundle.open(bundle)
