"""The least that OpenSlide opens as MIRAX and as Philips TIFF. `levels` has each level's shape and JPEG tiles."""

import configparser
import struct

import tifffile

_SPACING = '<Attribute Name="DICOM_PIXEL_SPACING">"{0}" "{0}"</Attribute>'


def save_philips(path, levels, side, mpp):
    level = '<DataObject ObjectType="PixelDataRepresentation">{}</DataObject>'
    spacings = "".join(level.format(_SPACING.format(mpp * factor / 1e3)) for factor in levels)
    xml = (
        '<DataObject ObjectType="DPUfsImport"><Attribute Name="PIM_DP_SCANNED_IMAGES"><Array><DataObject>'
        f'<Attribute Name="PIM_DP_IMAGE_TYPE">WSI</Attribute>{_SPACING.format(mpp / 1e3)}'
        f'<Attribute Name="PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE"><Array>{spacings}</Array></Attribute>'
        "</DataObject></Array></Attribute></DataObject>"
    )
    with tifffile.TiffWriter(path) as tiff:
        for factor, (shape, tiles) in levels.items():
            options = {"shape": shape, "dtype": "u1", "tile": (side, side), "compression": "jpeg", "metadata": None}
            options |= {"software": "Philips DP v1.0", "description": xml, "subfiletype": int(factor > 1)}
            tiff.write((data for _, _, data in tiles), **options)
    return path


def save_mirax(path, levels, side, mpp):
    """Each tile is a camera's field, and they do not overlap."""
    folder = path.with_suffix("")
    folder.mkdir()
    path.write_bytes(next(data for _, _, data in levels[1][1] if data))
    rows, columns = (-(-length // side) for length in levels[1][0][:2])
    _write_settings(folder / "Slidedat.ini", list(levels), (columns, rows), side, mpp)
    data = bytearray()
    lists = []
    for factor, (_, tiles) in levels.items():
        entries = []
        for column, row, jpeg in tiles:
            entries += [(row * columns + column) * factor, len(data), len(jpeg), 0] * bool(jpeg)
            data += jpeg
        lists.append([len(entries) // 4, 0, *entries])
    positions = b"".join(struct.pack("<bii", 1, x * side, y * side) for y in range(rows) for x in range(columns))
    lists.append([1, 0, 0, 0, len(data), len(positions), 0])
    (folder / "Data0000.dat").write_bytes(data + positions)
    (folder / "Index.dat").write_bytes(_index(lists))
    return path


def _index(lists):
    """Two roots, a pointer to each list, and the lists. The last is that of the cameras' positions."""
    head = b"01.02" + b"id0"
    table = len(head) + 8
    at = table + 4 * len(lists)
    pointers = []
    pages = []
    for own in lists:
        pointers.append(at)
        pages += [0, at + 8, *own]
        at += 8 + 4 * len(own)
    numbers = [table, table + 4 * (len(lists) - 1), *pointers, *pages]
    return head + struct.pack(f"<{len(numbers)}i", *numbers)


def _write_settings(file, factors, fields, side, mpp):
    settings = configparser.ConfigParser()
    settings.optionxform = str
    settings["GENERAL"] = {"SLIDE_VERSION": "01.03", "SLIDE_ID": "id0", "OBJECTIVE_MAGNIFICATION": 20}
    settings["GENERAL"].update({"IMAGENUMBER_X": str(fields[0]), "IMAGENUMBER_Y": str(fields[1])})
    settings["DATAFILE"] = {"FILE_COUNT": 1, "FILE_0": "Data0000.dat"}
    settings["HIERARCHICAL"] = {
        "INDEXFILE": "Index.dat",
        "HIER_COUNT": 1,
        "HIER_0_NAME": "Slide zoom level",
        "HIER_0_COUNT": len(factors),
        "NONHIER_COUNT": 1,
        "NONHIER_0_NAME": "VIMSLIDE_POSITION_BUFFER",
        "NONHIER_0_COUNT": 1,
    }
    for level, (finer, factor) in enumerate(zip([1, *factors], factors, strict=False)):
        settings["HIERARCHICAL"][f"HIER_0_VAL_{level}_SECTION"] = f"LEVEL_{level}"
        settings[f"LEVEL_{level}"] = {
            "IMAGE_CONCAT_FACTOR": (factor // finer).bit_length() - 1,
            "IMAGE_FILL_COLOR_BGR": 0xFFFFFF,
            "IMAGE_FORMAT": "JPEG",
            **dict.fromkeys(("OVERLAP_X", "OVERLAP_Y"), 0),
            **dict.fromkeys(("MICROMETER_PER_PIXEL_X", "MICROMETER_PER_PIXEL_Y"), mpp * factor),
            **dict.fromkeys(("DIGITIZER_WIDTH", "DIGITIZER_HEIGHT"), side),
        }
    with file.open("w") as text:
        settings.write(text)
