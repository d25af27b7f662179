"""A DICOM slide with all that the standard asks of one, as far as results depend on it."""

import io

import numpy as np
import pydicom
from PIL import Image
from pydicom.encaps import encapsulate
from pydicom.uid import generate_uid

NAME = "Müller^Zoë"
PATIENT_ID = "MRN-4711"
ORIGIN_MM = (20.0, 40.0)
SIDE = 256


def item(**attributes):
    data = pydicom.Dataset()
    data.update(attributes)
    return data


def save_dicom_slide(folder, pixels, mpp=(0.5, 0.5), without=(), **changes):
    """Two levels, of which the coarser comes first by name. The image's rows run along the slide's -y."""
    folder.mkdir(parents=True)
    shared = _slide()
    for name, factor in (("a.dcm", 4), ("b.dcm", 1)):
        data = _level(Image.fromarray(pixels).reduce(factor), [side * factor for side in mpp])
        data.update(shared)
        with pydicom.config.disable_value_validation():
            data.update(changes)
        for keyword in without:
            del data[keyword]
        data.save_as(folder / name, enforce_file_format=True)
    return folder


def _slide():
    specimen = item(
        SpecimenIdentifier="Block 2",
        SpecimenUID=generate_uid(),
        IssuerOfTheSpecimenIdentifierSequence=[],
        SpecimenPreparationSequence=[],
    )
    origin = item(XOffsetInSlideCoordinateSystem=ORIGIN_MM[0], YOffsetInSlideCoordinateSystem=ORIGIN_MM[1])
    light = item(CodeValue="111744", CodingSchemeDesignator="DCM", CodeMeaning="Brightfield illumination")
    return item(
        SpecificCharacterSet="ISO_IR 100",
        PatientName=NAME,
        PatientID=PATIENT_ID,
        StudyInstanceUID=generate_uid(),
        StudyID="1",
        StudyDate="20240102",
        StudyTime="101500",
        SeriesInstanceUID=generate_uid(),
        Modality="SM",
        FrameOfReferenceUID=generate_uid(),
        PositionReferenceIndicator="SLIDE_CORNER",
        ContainerIdentifier="S1",
        IssuerOfTheContainerIdentifierSequence=[],
        ContainerTypeCodeSequence=[],
        SpecimenDescriptionSequence=[specimen],
        ImageOrientationSlide=[0, -1, 0, -1, 0, 0],
        TotalPixelMatrixOriginSequence=[origin],
        TotalPixelMatrixFocalPlanes=1,
        NumberOfOpticalPaths=1,
        OpticalPathSequence=[item(OpticalPathIdentifier="1", IlluminationTypeCodeSequence=[light])],
    )


def _level(image, mpp):
    frames = []
    for y, x in np.ndindex(-(-image.height // SIDE), -(-image.width // SIDE)):
        buffer = io.BytesIO()
        image.crop((x * SIDE, y * SIDE, (x + 1) * SIDE, (y + 1) * SIDE)).save(buffer, "JPEG", quality=92, subsampling=1)
        frames.append(buffer.getvalue())
    measures = item(PixelSpacing=[f"{side / 1e3:.8f}" for side in mpp[::-1]], SliceThickness=0.003)
    data = item(
        SOPClassUID=pydicom.uid.VLWholeSlideMicroscopyImageStorage,
        SOPInstanceUID=generate_uid(),
        ImageType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
        DimensionOrganizationType="TILED_FULL",
        SamplesPerPixel=3,
        PhotometricInterpretation="YBR_FULL_422",
        PlanarConfiguration=0,
        Rows=SIDE,
        Columns=SIDE,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        NumberOfFrames=len(frames),
        TotalPixelMatrixColumns=image.width,
        TotalPixelMatrixRows=image.height,
        SharedFunctionalGroupsSequence=[item(PixelMeasuresSequence=[measures])],
        PixelData=encapsulate(frames),
    )
    data["PixelData"].VR = "OB"
    data["PixelData"].is_undefined_length = True
    data.file_meta = pydicom.dataset.FileMetaDataset()
    data.file_meta.TransferSyntaxUID = pydicom.uid.JPEGBaseline8Bit
    return data
