"""Tiny archives whose program is a line of shell."""

import io
import json
import tarfile


def member(name, kind=tarfile.REGTYPE, *, content=b"", link="", mode=0o644):
    info = tarfile.TarInfo(name)
    info.type, info.linkname, info.mode, info.size = kind, link, mode, len(content)
    return info, content


def make_archive(file, *more, program="exit 3", **manifest):
    manifest = {"version": "0.2.0", "commit": "abc123", "extra": ""} | manifest
    members = [
        member("hashfleet/build.json", content=json.dumps(manifest).encode()),
        member("hashfleet/bin/hashfleet", content=f"#!/bin/sh\n{program}\n".encode(), mode=0o4777),
        member("hashfleet/bin/coordinatorctl", tarfile.SYMTYPE, link="hashfleet"),
        member("hashfleet/licenses", tarfile.DIRTYPE),
        member("hashfleet/python", tarfile.DIRTYPE),
        *more,
    ]
    with tarfile.open(file, "w:gz", compresslevel=1) as tar:
        for info, content in members:
            tar.addfile(info, io.BytesIO(content))
    return file
