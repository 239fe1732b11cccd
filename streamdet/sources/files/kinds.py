"""Tells a file's kind by its first bytes, and names the kinds that cannot be read."""

import codecs
import re

from streamdet.core.errors import StreamdetError

HEAD_BYTES = 4096
GZIP, PARQUET = b"\x1f\x8b", b"PAR1"
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_AS_CSV = "export the transactions as CSV"
_AS_SHEET = "open it in a spreadsheet and save it as CSV or .xlsx"
_UNREAD = {
    rb"\xff\xfe|\xfe\xff|(?:[ -~]\0){4}": "UTF-16 text; set --encoding utf-16, or source.encoding",
    rb"OFXHEADER|(?:<\?.*?>\s*)*<\??OFX": f"an OFX statement, which cannot be read; {_AS_CSV}",
    rb"!Type:|!Account": f"a QIF statement, which cannot be read; {_AS_CSV}",
    rb"%PDF": f"a PDF, which cannot be read; {_AS_CSV}",
    rb"MIME-Version|<[?!]|<(?i:html|table)|<.*</": f"HTML or XML, whatever its name; {_AS_SHEET}",
    rb'\{\s*?[\r\n]\s*"': "one JSON document; write a record per line, as with jq -c '.data[]'",
}


def opening(head: bytes) -> bytes:
    return head.removeprefix(codecs.BOM_UTF8).lstrip()[:HEAD_BYTES]


def is_json_array(head: bytes) -> bool:
    return bool(re.match(rb"\[\s*\{", opening(head)))


def is_read_whole(head: bytes, encoding: str) -> bool:
    """Whether it cannot be read a line at a time."""
    is_wide = "a\n".encode(encoding).removeprefix(codecs.BOM_UTF8) != b"a\n"
    return is_wide or head.startswith((GZIP, PARQUET, *WORKBOOKS)) or is_json_array(head)


def refuse_unread_kinds(head: bytes) -> None:
    for pattern, kind in _UNREAD.items():
        if re.match(pattern, opening(head), re.DOTALL):
            raise StreamdetError(f"this is {kind}")
