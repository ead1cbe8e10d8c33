"""Events by their vendors' names, through libpfm4, which is loaded only when one is asked for."""

import ctypes
import functools
import struct

from pagelab.errors import PagelabError

_LIBRARY = "libpfm.so.4"
_USER_AND_KERNEL = 0x9  # PFM_PLM3 | PFM_PLM0
_FOR_PERF_EVENTS = 1  # PFM_OS_PERF_EVENT
#: Of `perf_event_attr`: type, config, flags, config1 and config2.
_ATTRIBUTES = struct.Struct("I4xQ24xQ8xQQ")
_EXCLUDES_USER_OR_KERNEL = 0x30
_EXCLUDES_HOST = 1 << 19
_OTHER_NAMES = "give perf's generic name, such as cache-misses, or a raw code, such as r0e08"


class _Request(ctypes.Structure):
    """`pfm_perf_encode_arg_t`."""

    _fields_ = (
        ("attributes", ctypes.c_void_p),
        ("full_name", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("results", ctypes.c_int * 4),
    )


@functools.cache
def _load(name: str) -> ctypes.CDLL:
    library = ctypes.CDLL(name)
    library.pfm_strerror.restype = ctypes.c_char_p
    library.pfm_initialize()  # If this fails, so does every request.
    return library


def encode(name: str) -> tuple[int, int, int, int]:
    """The type and the three words of configuration."""
    try:
        library = _load(_LIBRARY)
    except OSError as error:
        raise PagelabError(
            f"the event {name!r} can be looked up only in libpfm4, which is not installed; "
            f"install it (apt install libpfm4), or {_OTHER_NAMES}"
        ) from error
    attributes = ctypes.create_string_buffer(1024)
    request = _Request(ctypes.addressof(attributes))
    status = library.pfm_get_os_event_encoding(
        name.encode(errors="replace"), _USER_AND_KERNEL, _FOR_PERF_EVENTS, ctypes.byref(request)
    )
    if status:
        raise PagelabError(
            f"libpfm4 has no event {name!r} for this CPU ({library.pfm_strerror(status).decode()});"
            f" check the spelling, install a libpfm4 that is newer than the CPU, or {_OTHER_NAMES}"
        )
    kind, config, flags, config1, config2 = _ATTRIBUTES.unpack_from(attributes)
    if flags & _EXCLUDES_USER_OR_KERNEL:
        raise PagelabError(f"to count one mode of {name!r}, put :u or :k at the very end")
    if flags & _EXCLUDES_HOST:
        raise PagelabError(f"pagelab does not count guests apart; take `mg` out of {name!r}")
    return kind, config, config1, config2
