"""The words of greetings and sign-offs, as the second analyser folds them.

They count against a span only in a text that is unusually long, so a model can still learn that a
short message is a greeting. Saved models depend on these lists.
"""

from typing import NamedTuple

import numpy as np

from streamxml.kernels.hashing import label_keys
from streamxml.kernels.jit import routine
from streamxml.kernels.types import Keys

_OPENING = """
    hello hi hey dear greetings morning afternoon evening sorry apologies hope hoping
    thanks thank thx appreciate appreciated grateful regards wishes cheers sincerely faithfully
    hallo geehrte geehrter danke dank gruss grusse grussen bonjour bonsoir merci cordialement
    hola estimado estimada gracias saludos atentamente ciao buongiorno grazie saluti
    ola obrigado obrigada atenciosamente bedankt groet groeten
"""
_CONTINUING = """
    a advance again all and any are bother bothering but day doing everybody everyone finds folks
    for going good great guys having help in is it lot madam much or re sir so support team there
    this to trouble very well you your
    damen herren im und voraus avance beaucoup d par antemano de
"""


class Courtesies(NamedTuple):
    """Sorted keys of words."""

    opening: Keys
    """Those that make a phrase a courtesy."""
    continuing: Keys
    """Those that belong to it when they follow, as in `thanks a lot for your help`."""


def make_courtesies() -> Courtesies:
    return Courtesies(*(np.sort(label_keys(words.split())) for words in (_OPENING, _CONTINUING)))


@routine
def is_among(keys: Keys, key: int) -> bool:
    low, high = 0, len(keys) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return keys[low] == key
