"""The cells as Microscopy Bulk Simple Annotations: a group of points for each class."""

from pathlib import Path

import highdicom as hd
import numpy as np
from pydicom.sr.codedict import codes

from dbx_edge.runtime.kinds import Cells, Kinds
from dbx_edge.runtime.results.summary import Summary
from dbx_edge.runtime.results.writers.colours import cell_colours
from dbx_edge.runtime.results.writers.dicom.source import SourceImage, short, term


def write_cells(source: SourceImage, cells: Cells, kinds: Kinds, summary: Summary, path: Path) -> None:
    model = summary.model
    algorithm = hd.AlgorithmIdentificationSequence(
        short(model.name), codes.DCM.ArtificialIntelligence, short(model.version or model.id), source="dbx-edge"
    )
    # Of a model with classes of its own, we do not know which part of a cell it marks.
    structure = codes.SCT.Nucleus if kinds.knows_tumour_cells else codes.SCT.Cell
    colours = cell_colours(kinds.cell_classes)
    present = np.unique(cells["class"]).tolist()
    with source.making(summary, "Cells", 3) as series:
        groups = []
        for number, kind in enumerate(present, 1):
            own = cells[cells["class"] == kind]
            name = kinds.cell_classes[kind]
            points = source.on_slide_mm(np.column_stack([own["x"], own["y"]]))
            scores = hd.ann.Measurements(term("SCORE", "Certainty of a cell"), own["score"], codes.UCUM.NoUnits)
            of_class = hd.sr.CodedConcept.from_code(structure)
            of_class.AnnotationPropertyTypeModifierCodeSequence = [
                hd.sr.CodedConcept.from_code(term(name.upper(), short(name)))
            ]
            groups.append(
                hd.ann.AnnotationGroup(
                    number=number,
                    uid=hd.UID(),
                    label=short(name),
                    annotated_property_category=codes.SCT.AnatomicalStructure,
                    annotated_property_type=of_class,
                    graphic_type="POINT",
                    graphic_data=list(points[:, None]),
                    algorithm_type="SEMIAUTOMATIC" if summary.corrections else "AUTOMATIC",
                    algorithm_identification=algorithm,
                    measurements=[scores],
                    display_color=hd.color.CIELabColor.from_rgb(*colours[name]),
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
