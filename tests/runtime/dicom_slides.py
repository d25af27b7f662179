"""A DICOM slide with all that the standard asks of one, as far as results depend on it."""

import io

import numpy as np
import pydicom
from PIL import Image
from pydicom.encaps import encapsulate

NAME, PATIENT_ID = "Müller^Zoë", "MRN-4711"
ORIGIN_MM, SIDE = (20.0, 40.0), 256


def item(**attributes):
    data = pydicom.Dataset()
    data.update(attributes)
    return data


def save_dicom_slide(folder, pixels, mpp=(0.5, 0.5), without=(), **changes):
    """Two levels, of which the coarser comes first by name. The image's rows run along the slide's -y."""
    folder.mkdir(parents=True)
    study, series, frame, specimen = (pydicom.uid.generate_uid() for _ in range(4))
    for name, factor in (("a.dcm", 4), ("b.dcm", 1)):
        level, frames = Image.fromarray(pixels).reduce(factor), []
        for y, x in np.ndindex(-(-level.height // SIDE), -(-level.width // SIDE)):
            tile = level.crop((x * SIDE, y * SIDE, (x + 1) * SIDE, (y + 1) * SIDE))
            tile.save(buffer := io.BytesIO(), "JPEG", quality=92, subsampling=1)
            frames.append(buffer.getvalue())
        measures = item(PixelSpacing=[f"{side * factor / 1e3:.8f}" for side in mpp[::-1]], SliceThickness=0.003)
        origin = item(XOffsetInSlideCoordinateSystem=ORIGIN_MM[0], YOffsetInSlideCoordinateSystem=ORIGIN_MM[1])
        specimens = [
            item(
                SpecimenIdentifier="S1",
                SpecimenUID=specimen,
                IssuerOfTheSpecimenIdentifierSequence=[],
                SpecimenPreparationSequence=[],
            )
        ]
        data = item(SpecificCharacterSet="ISO_IR 100", PatientName=NAME, PatientID=PATIENT_ID, Modality="SM")
        data.update(
            {
                "SOPClassUID": pydicom.uid.VLWholeSlideMicroscopyImageStorage,
                "SOPInstanceUID": pydicom.uid.generate_uid(),
            }
            | {"StudyInstanceUID": study, "SeriesInstanceUID": series, "FrameOfReferenceUID": frame, "StudyID": "1"}
            | {"StudyDate": "20240102", "StudyTime": "101500", "PositionReferenceIndicator": "SLIDE_CORNER"}
            | {"ContainerIdentifier": "S1", "IssuerOfTheContainerIdentifierSequence": []}
            | {"ContainerTypeCodeSequence": [], "SpecimenDescriptionSequence": specimens}
            | {"ImageType": ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"], "DimensionOrganizationType": "TILED_FULL"}
            | {"SamplesPerPixel": 3, "PhotometricInterpretation": "YBR_FULL_422", "PlanarConfiguration": 0}
            | {"Rows": SIDE, "Columns": SIDE, "BitsAllocated": 8, "BitsStored": 8, "HighBit": 7}
            | {"PixelRepresentation": 0, "NumberOfFrames": len(frames), "ImageOrientationSlide": [0, -1, 0, -1, 0, 0]}
            | {"TotalPixelMatrixColumns": level.width, "TotalPixelMatrixRows": level.height}
            | {"TotalPixelMatrixOriginSequence": [origin], "TotalPixelMatrixFocalPlanes": 1, "NumberOfOpticalPaths": 1}
            | {"OpticalPathSequence": [item(OpticalPathIdentifier="1")], "PixelData": encapsulate(frames)}
            | {"SharedFunctionalGroupsSequence": [item(PixelMeasuresSequence=[measures])]}
        )
        with pydicom.config.disable_value_validation():
            data.update(changes)
        for keyword in without:
            del data[keyword]
        data.file_meta = pydicom.dataset.FileMetaDataset()
        data.file_meta.TransferSyntaxUID = pydicom.uid.JPEGBaseline8Bit
        data["PixelData"].VR, data["PixelData"].is_undefined_length = "OB", True
        data.save_as(folder / name, enforce_file_format=True)
    return folder
