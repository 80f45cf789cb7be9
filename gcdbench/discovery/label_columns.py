"""Telling which columns of another program's table hold the labels and the files."""

import re

from gcdbench.discovery.label_cells import classes_in
from gcdbench.discovery.label_sheet import FILE_COLUMNS, Sheet, names_a_file, plain, quoted
from gcdbench.errors import GcdbenchError

# The first two have each keyword's parents, which tell one class from several.
KEYWORDS = ("hierarchicalsubject", "tagslist", "subject", "keywords", "keyword", "tags", "tag")
_SPECIES = ("commonname", "vernacularname", "scientificname", "speciesname", "taxon", "taxonname")
_OTHER_LABELS = (
    *("label", "labels", "labelname", "class", "classes", "classname", "classification"),
    *("category", "categories", "categoryname", "choice", "choices", "annotation", "animal"),
    *("file_attributes", "region_attributes"),  # VGG Image Annotator's.
)
_COLOUR_LABELS = {"", "red", "yellow", "green", "blue", "purple"}
# In these tools the user names the column of labels, so it is the one that is left over.
_LABEL_STUDIO = (
    *("annotation_id", "annotator", "id", "created_at", "updated_at", "lead_time"),
    *("agreement", "was_cancelled"),
)
_TIMELAPSE = (
    *("RelativePath", "DeleteFlag", "RootFolder", "Folder", "DateTime", "Date", "Time"),
    *("UtcOffset", "ImageQuality", "Dark", "Count", "Notes", "Comments", "Analyst"),
)
_FOLDERS = (
    *("relativepath", "directory", "dir", "folderpath", "path", "filepath", "albumpath"),
    *("subfolder", "folder", "foldername"),
)
_SLASH = re.compile(r"[/\\]")


def label_heading(sheet: Sheet, option: str | None) -> str:
    if named := sheet.named(option):
        return named
    groups = [sheet.find(name) for name in _OTHER_LABELS]
    if sheet.find("genus"):  # A taxonomy: `class` is then Mammalia, and `species` half a name.
        groups = [group for group in groups if group != sheet.find("class")]
        species = sheet.find(*_SPECIES) or sheet.find("species")
    else:
        species = sheet.find("species", *_SPECIES)
    keywords = _fullest(sheet, sheet.find(*KEYWORDS))
    groups += [_fullest(sheet, species), keywords]
    if sheet.find("kind") or not any(groups):
        groups.append(sheet.find("group"))
    known = [heading for group in groups for heading in group]
    filled = [heading for heading in known if _count(sheet, heading)]
    for label in (heading for heading in filled if plain(heading) == "label"):
        # Beside keywords, it may be a photo manager's colour label.
        if not keywords or {cell.lower() for cell in sheet.columns[label]} - _COLOUR_LABELS:
            return label
    choices = filled or _left_over(sheet) or known[:1]
    if len(choices) == 1:
        return choices[0]
    raise GcdbenchError(
        f"{sheet.path}: cannot tell which column holds the labels. Name one of "
        f"{quoted(choices or sheet.columns)} with --label-column, or call it 'label'."
    )


def file_columns(sheet: Sheet, option: str | None) -> dict[str, list[str]]:
    """Each row's place, for each way to read it. A folder's column is joined to its file's."""
    if option and not sheet.named(option) and (parts := named_parts(sheet, option)):
        return {option: _joined(*(sheet.columns[heading] for heading in parts))}
    folders = [h for h in sheet.find(*_FOLDERS) if not _holds_files(sheet, h)]
    if named := sheet.named(option):
        files = [named]
    else:
        files = [heading for heading in sheet.columns if _holds_files(sheet, heading)]
        files = files or sheet.find(*FILE_COLUMNS)[:1] or [next(iter(sheet.columns))]
    folders = [heading for heading in folders if heading not in files][:1]
    ways = {}
    for heading in files:
        cells = sheet.columns[heading]
        if folders and not all(map(_has_its_folder, cells, sheet.columns[folders[0]])):
            parts = [*sheet.find("RootFolder"), *folders]
            above = _joined(*(sheet.columns[part] for part in parts))
            ways["/".join([*parts, heading])] = [
                cell if _has_its_folder(cell, folder) else f"{folder}/{cell}"
                for folder, cell in zip(above, cells, strict=True)
            ]
        else:
            ways[heading] = cells
    # A bare name says less than the path that ends in it, and may fit another folder's photo.
    deepest: dict[tuple[str, ...], str] = {}
    for way in sorted(ways, key=lambda way: -len(_SLASH.findall("".join(ways[way])))):
        deepest.setdefault(tuple(_SLASH.split(cell)[-1] for cell in ways[way]), way)
    return {way: ways[way] for way in deepest.values()}


def named_parts(sheet: Sheet, option: str) -> list[str]:
    """The columns that --file-column names, as in `Station/File`. None unless all are there."""
    if named := sheet.named(option):
        return [named]
    parts = [sheet.named(part) or "" for part in option.split("/")]
    return parts if all(parts) else []


def _joined(*columns: list[str]) -> list[str]:
    return ["/".join(filter(None, parts)) for parts in zip(*columns, strict=True)]


def _has_its_folder(file: str, folder: str) -> bool:
    own = file.replace("\\", "/").rpartition("/")[0].removeprefix("./")
    if not (folder := folder.replace("\\", "/").strip("/").removeprefix("./")) or not own:
        return not folder or not file
    overlap = f"/{folder}/" in f"/{own}/" or f"/{folder}".endswith(f"/{own}")
    return overlap or own.startswith("/") or ":" in own


def _holds_files(sheet: Sheet, heading: str) -> bool:
    """Most of its cells name one. A column of notes may name a few."""
    cells = sheet.columns[heading]
    sample = cells[:: len(cells) // 200 + 1]
    return 2 * sum(map(names_a_file, sample)) > len(sample)


def _count(sheet: Sheet, heading: str) -> int:
    empty = {cell for cell in set(sheet.columns[heading]) if not classes_in(cell)}
    return sum(cell not in empty for cell in sheet.columns[heading])


def _fullest(sheet: Sheet, synonyms: list[str]) -> list[str]:
    return sorted(synonyms, key=lambda heading: -_count(sheet, heading))[:1]


def _left_over(sheet: Sheet) -> list[str]:
    for tool in (_LABEL_STUDIO, _TIMELAPSE):
        if len(sheet.find(*tool[:2])) == 2:
            others = [heading for heading in sheet.columns if heading not in sheet.find(*tool)]
            return [h for h in others if _count(sheet, h) and not _holds_files(sheet, h)]
    return []
