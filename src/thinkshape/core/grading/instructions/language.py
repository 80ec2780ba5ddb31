"""The language of a reply, by langdetect, as in the reference checker."""

from functools import cache, lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator


def is_written_in(text: str, language: str) -> bool:
    detected = _detect(text)
    return language in (detected, detected.partition("-")[0])


def _known(language: str) -> str:
    codes = sorted({code for full in _factory().get_lang_list() for code in (full, full.partition("-")[0])})
    if language not in codes:
        raise ValueError(f"Use one of: {', '.join(codes)}")
    return language


Language = Annotated[str, AfterValidator(_known)]


# A saved record asks twice about one reply: for the verdict, and for the reward.
@lru_cache(maxsize=16)
def _detect(text: str) -> str:
    from langdetect import LangDetectException

    detector = _factory().create()
    detector.append(text)
    try:
        return str(detector.detect())
    except LangDetectException:  # The reference passes a text with no letters, which training would exploit.
        return ""


@cache
def _factory() -> Any:
    """Our own, because the library's shared one is unseeded, and visible to other threads while it loads."""
    from langdetect.detector_factory import PROFILES_DIRECTORY, DetectorFactory

    factory = DetectorFactory()
    factory.load_profile(PROFILES_DIRECTORY)
    factory.set_seed(0)
    return factory
