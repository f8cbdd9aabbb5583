"""Band names: matching stains between cubes, without letting a patient's name into a model.

Band names come from file names and headers, so they may hold anything: `Doe_Jane_1961_DAPI`.
A model keeps, of each name, only the words that set it apart from the other bands. A word that is
a known stain or marker stays readable. Any other becomes a code such as `~3fa`, which still
matches that word in another cube. There are only 4,096 codes, so a code identifies nobody.
"""

import hashlib
import re
from collections.abc import Sequence

from napari_mmlbp.core.cube import Cube

_COLOURS = ("red", "green", "blue")
_STAINS = (
    # dyes
    r"dapi|hoechst(?:[ _-]?33\d{3})?|draq[57]|fitc|tritc|texas[ _-]?red|rhodamine|phalloidin",
    r"cy[ _-]?[2357](?:\.5)?|e?[cgry]fp|mcherry|tdtomato|autofluorescence|brightfield|shg",
    r"(?:opal|alexa(?:[ _-]?fluor)?|af|atto|dylight)[ _-]?[3-8]\d\d",
    r"ha?ematoxylin|eosin|dab|residual",
    # markers
    r"cd[ _-]?\d{1,3}(?:[a-e]|r[ao])?|(?:pan[ _-]?)?(?:ck|cytokeratin|keratin)\d{0,2}",
    r"ki[ _-]?67|pd[ _-]?l?1|foxp3|her2|egfr|p(?:16|40|53|63)|sox10|cdx2|amacr|epcam|a?sma",
    r"vimentin|desmin|actin|tubulin|collagen|e[ _-]?cadherin|hla[ _-]?dr|dna[12]?",
    *_COLOURS,
)
_STAIN = re.compile("|".join(_STAINS), re.I)
_CODE = re.compile("~[0-9a-f]{3}")
_WORD = re.compile(rf"(?:{_STAIN.pattern}|{_CODE.pattern})(?![^\W_])|[^\W_]+[+]?", re.I)
_NO_STAIN = re.compile(
    r"^(band|channel|ch|c|b|layer)?[\W_]*\d+$|[:\\]|^/|\.[a-z]{3,4}\b|.{41}", re.I
)


def stain_names(cube: Cube) -> tuple[str, ...] | None:
    """The band names, if they tell the bands apart as stain names do.

    Mere numbering does not. Nor do the names that ENVI builds from file names, which would differ
    from cube to cube. Where every band names a known stain, words that all bands share are
    dropped. The names may still hold a patient's: a model gets `shareable` ones.
    """
    names = cube.band_names
    if not names or cube.rgb:
        return None
    own = _own_words(names)
    has_shared = own != [_WORD.findall(name) for name in names]
    if has_shared and all(any(map(_STAIN.fullmatch, words)) for words in own):
        names = tuple(map(" ".join, own))
    stem = cube.name.partition(".")[0]
    is_stem_telling = len(stem) > 4 and not _STAIN.fullmatch(stem)
    if any(_NO_STAIN.search(name) or (is_stem_telling and stem in name) for name in names):
        return None
    return names if len({name.casefold() for name in names}) == len(names) else None


def shareable(names: Sequence[str]) -> tuple[str, ...]:
    """The names of one cube's bands as a model may hold them: known stains, and codes."""
    return tuple(
        name
        if words == _WORD.findall(name) and all(map(_STAIN.fullmatch, words))
        else " ".join(map(_masked, words))
        for name, words in zip(names, _own_words(names), strict=True)
    )


def are_shareable(names: Sequence[str]) -> bool:
    """Whether names hold nothing that `shareable` would hide. A colour in all may be a surname."""
    words = [_WORD.findall(name) for name in names]
    is_surname = len(names) > 1 and not _shared(words).isdisjoint(_COLOURS)
    return not is_surname and all(_masked(word) == word for own in words for word in own)


def is_readable(name: str) -> bool:
    """Whether a shareable name is free of codes, and so fit to show."""
    return not _CODE.search(name)


def find_bands(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Where each of a model's shareable names lies among a cube's band names.

    Parameters
    ----------
    wanted : sequence of str
        The model's names.
    names : sequence of str
        The cube's names. One may hold further words, such as another patient's name.

    Returns
    -------
    list of int or None
        An index into `names` for each wanted name, or None where no single band fits best.
    """
    theirs = [_keys(name) for name in names]
    found: list[int | None] = []
    for name in wanted:
        ours = _keys(name)
        stains = sorted(key for key in ours if is_readable(key))
        extra_words = {
            index: abs(len(keys) - len(ours))
            for index, keys in enumerate(theirs)
            if set(ours) <= set(keys) or (stains and sorted(keys) == stains)
        }
        best = [index for index, count in extra_words.items() if count == min(extra_words.values())]
        if len(best) > 1:  # the same words in another order
            best = [index for index in best if theirs[index] == ours]
        found.append(best[0] if len(best) == 1 else None)
    return [index if found.count(index) == 1 else None for index in found]


def _own_words(names: Sequence[str]) -> list[list[str]]:
    """Each name's words, less those that all names have, unless nothing would be left of it."""
    words = [_WORD.findall(name) for name in names]
    if len(words) == 1:
        return [list(filter(_STAIN.fullmatch, words[0])) or words[0]]
    shared = _shared(words)
    return [[word for word in own if word.casefold() not in shared] or own for own in words]


def _shared(words: list[list[str]]) -> set[str]:
    return set.intersection(*({word.casefold() for word in own} for own in words))


def _masked(word: str) -> str:
    if _STAIN.fullmatch(word) or _CODE.fullmatch(word):
        return word
    return "~" + hashlib.sha256(word.casefold().encode()).hexdigest()[:3]


def _keys(name: str) -> list[str]:
    """A name's words in the form that is compared, in which `Ki-67` equals `KI67`."""
    return [re.sub("[ _-]", "", _masked(word)).casefold() for word in _WORD.findall(name)]
