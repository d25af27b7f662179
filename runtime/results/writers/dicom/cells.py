"""The cells as Microscopy Bulk Simple Annotations: a group of points for each class."""

from collections.abc import Sequence
from pathlib import Path

import highdicom as hd
import numpy as np
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from dbx_edge.runtime.kinds import Cells
from dbx_edge.runtime.results.summary import Summary
from dbx_edge.runtime.results.writers.colours import cell_colours
from dbx_edge.runtime.results.writers.dicom.source import SourceImage, short, term

_ANATOMICAL_STRUCTURE = Code("91723000", "SCT", "Anatomical Structure")


def write_cells(source: SourceImage, cells: Cells, classes: Sequence[str], summary: Summary, path: Path) -> None:
    model = summary.model
    algorithm = hd.AlgorithmIdentificationSequence(
        short(model.name), codes.DCM.ArtificialIntelligence, short(model.version or model.id), source="dbx-edge"
    )
    present = np.unique(cells["class"]).tolist()
    with source.making(summary, "Cells", 3) as series:
        groups = []
        for number, kind in enumerate(present, 1):
            own = cells[cells["class"] == kind]
            name = classes[kind]
            points = source.on_slide_mm(np.column_stack([own["x"], own["y"]]))
            scores = hd.ann.Measurements(term("SCORE", "Certainty of a nucleus"), own["score"], codes.UCUM.NoUnits)
            groups.append(
                hd.ann.AnnotationGroup(
                    number=number,
                    uid=hd.UID(),
                    label=short(name),
                    annotated_property_category=_ANATOMICAL_STRUCTURE,
                    annotated_property_type=term(name.upper(), short(f"Nucleus, {name}")),
                    graphic_type="POINT",
                    graphic_data=list(points[:, None]),
                    algorithm_type="SEMIAUTOMATIC" if summary.corrections else "AUTOMATIC",
                    algorithm_identification=algorithm,
                    measurements=[scores],
                    display_color=hd.color.CIELabColor.from_rgb(*cell_colours(classes)[name]),
                )
            )
        made = hd.ann.MicroscopyBulkSimpleAnnotations(
            [source.data],
            "3D",
            groups,
            content_label="CELLS",
            content_description=series["series_description"],
            **series,
        )
        made.save_as(path)
