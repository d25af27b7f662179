"""The least that OpenSlide opens in each vendor's format. `levels` has each level's shape and JPEG tiles."""

import configparser
import io
import sqlite3
import struct
from contextlib import closing

import tifffile
from PIL import Image

_SPACING = '<Attribute Name="DICOM_PIXEL_SPACING">"{0}" "{0}"</Attribute>'
_LEICA_SETTINGS = (
    "<scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>"
    "<illuminationSettings><illuminationSource>brightfield</illuminationSource></illuminationSettings></scanSettings>"
)


def save_philips(path, levels, side, mpp):
    level = '<DataObject ObjectType="PixelDataRepresentation">{}</DataObject>'
    spacings = "".join(level.format(_SPACING.format(mpp * factor / 1e3)) for factor in levels)
    xml = (
        '<DataObject ObjectType="DPUfsImport"><Attribute Name="PIM_DP_SCANNED_IMAGES"><Array><DataObject>'
        f'<Attribute Name="PIM_DP_IMAGE_TYPE">WSI</Attribute>{_SPACING.format(mpp / 1e3)}'
        f'<Attribute Name="PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE"><Array>{spacings}</Array></Attribute>'
        "</DataObject></Array></Attribute></DataObject>"
    )
    tags = [{"software": "Philips DP v1.0", "description": xml, "subfiletype": int(factor > 1)} for factor in levels]
    return _save_pages(path, levels.values(), side, tags)


def save_trestle(path, levels, side, mpp):
    tags = {"software": "MedScan", "description": "OverlapsXY= 0 0", "resolution": (mpp, mpp)}
    return _save_pages(path, levels.values(), side, [tags] * len(levels))


def save_argos(path, levels, side, mpp):
    xml = "<Argos.Scan.Metadata><MinZ>0</MinZ><MaxZ>0</MaxZ></Argos.Scan.Metadata>"
    tags = _resolution(mpp) | {"extratags": [(65000, "s", 0, xml)]}
    return _save_pages(path, levels.values(), side, [tags] * len(levels))


def save_huron(path, levels, side, mpp):
    tags = _resolution(mpp) | {"description": f"Resolution = {mpp} um", "extratags": [(271, "s", 0, "Huron")]}
    return _save_pages(path, levels.values(), side, [tags] * len(levels))


def save_ventana(path, levels, side, mpp, areas):
    """Each of `areas` is a first column of tiles and their number. They have the slide's whole height."""
    rows = levels[1][0][0] // side
    joints = "".join(
        f'<TileJointInfo Tile1="1" Tile2="{{{name}}}" Direction="{name}" OverlapX="0" OverlapY="0" Confidence="1"/>'
        for name in ("RIGHT", "UP")
    )
    images = "".join(
        f'<ImageInfo AOIScanned="1" Width="{side}" Height="{side}" NumCols="{count}" NumRows="{rows}" '
        f'Pos-X="{first * side}" Pos-Y="0">{joints.format(RIGHT=2, UP=2 * count)}</ImageInfo>'
        for first, count in areas
    )
    origins = "".join(f'<AOI OriginX="{first * side}" OriginY="0"/>' for first, _ in areas)
    stitching = f"<EncodeInfo><SlideStitchInfo>{images}</SlideStitchInfo><AoiOrigin>{origins}</AoiOrigin></EncodeInfo>"
    tags = [{"description": f"level={level} mag={20 / factor}"} for level, factor in enumerate(levels)]
    tags[0] |= _xml_packet(stitching)
    first_page = ((side, side, 3), levels[1][1][:1])
    return _save_pages(path, [first_page, *levels.values()], side, [_xml_packet(f'<iScan ScanRes="{mpp}"/>'), *tags])


def save_leica(path, areas, size_px, side, mpp):
    """`areas` has the levels of each scanned area, by its corner. The glass slide has `size_px`."""
    nm = round(1e3 * mpp)
    overview = {1: ((side, side, 3), next(iter(areas.values()))[1][1][:1])}
    views = [((0, 0), size_px, overview), *((corner, own[1][0][1::-1], own) for corner, own in areas.items())]
    pages = []
    images = ""
    for (x, y), (width, height), levels in views:
        dimensions = ""
        for shape, tiles in levels.values():
            dimensions += f'<dimension sizeX="{shape[1]}" sizeY="{shape[0]}" ifd="{len(pages)}"/>'
            pages.append((shape, tiles))
        view = f'<view sizeX="{width * nm}" sizeY="{height * nm}" offsetX="{x * nm}" offsetY="{y * nm}"/>'
        images += f"<image><pixels>{dimensions}</pixels>{view}{_LEICA_SETTINGS}</image>"
    collection = f'<collection sizeX="{size_px[0] * nm}" sizeY="{size_px[1] * nm}">{images}</collection>'
    xml = f'<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">{collection}</scn>'
    return _save_pages(path, pages, side, [_resolution(mpp) | {"description": xml}] * len(pages))


def _resolution(mpp):
    return {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "CENTIMETER"}


def _xml_packet(xml):
    return {"extratags": [(700, "B", len(xml), xml.encode())]}


def _save_pages(path, pages, side, tags):
    with tifffile.TiffWriter(path) as tiff:
        for (shape, tiles), own in zip(pages, tags, strict=True):
            options = {"shape": shape, "dtype": "u1", "tile": (side, side), "compression": "jpeg", "metadata": None}
            tiff.write((data for _, _, data in tiles), **options, **own)
    return path


def save_sakura(path, levels, side, mpp):
    """A database, with a grey JPEG for each colour of a tile."""
    height, width, _ = levels[1][0]
    rows = {"++MagicBytes": "SVGigaPixelImage", "Header": struct.pack("<5I", side, width, height, 0, 1)}
    for factor, (_, tiles) in levels.items():
        for column, row, jpeg in tiles:
            for colour, plane in enumerate(Image.open(io.BytesIO(jpeg)).split() if jpeg else ()):
                file = io.BytesIO()
                plane.save(file, "JPEG", quality=92)
                rows[f"T;{column * side * factor}|{row * side * factor};{factor};{colour};0"] = file.getvalue()
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(
            f"""CREATE TABLE DataManagerSQLiteConfigXPO AS SELECT 'tiles' AS TableName;
            CREATE TABLE SVSlideDataXPO AS SELECT 1 AS OID;
            CREATE TABLE SVHRScanDataXPO AS SELECT 1 AS ParentSlide, {mpp / 1e3} AS ResolutionMmPerPix;
            CREATE TABLE tiles (id TEXT PRIMARY KEY, data BLOB);"""
        )
        database.executemany("INSERT INTO tiles VALUES (?, ?)", rows.items())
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
