"""Makes an AAR with a prefab package from an installed Android build."""

import argparse
import io
import json
import zipfile
from pathlib import Path

PACKAGING = Path(__file__).resolve().parents[2] / "packaging" / "android"
ABI = "arm64-v8a"
MODULE = "prefab/modules/hexloom"


def empty_jar() -> bytes:
    """Gradle expects classes in every AAR."""
    jar = io.BytesIO()
    zipfile.ZipFile(jar, "w").close()
    return jar.getvalue()


def members(tree: Path, version: str, api: int, ndk: int) -> dict[str, str | bytes]:
    modules = tree / "lib" / "hexloom"
    package = {"schema_version": 2, "name": "hexloom", "version": version, "dependencies": []}
    # A static library is linked with the app's own libc++, be that shared or static.
    build = {"abi": ABI, "api": api, "ndk": ndk, "stl": "c++_static", "static": True}
    manifest = (PACKAGING / "AndroidManifest.xml").read_text().replace("@API@", str(api))
    return {
        "AndroidManifest.xml": manifest,
        "classes.jar": empty_jar(),
        "META-INF/LICENSE": (tree / "share" / "doc" / "hexloom" / "copyright").read_bytes(),
        "prefab/prefab.json": json.dumps(package),
        f"{MODULE}/module.json": json.dumps({"export_libraries": ["-ldl"]}),
        f"{MODULE}/include/hexloom.h": (tree / "include" / "hexloom.h").read_bytes(),
        f"{MODULE}/libs/android.{ABI}/abi.json": json.dumps(build),
        f"{MODULE}/libs/android.{ABI}/libhexloom.a": (modules / "libhexloom.a").read_bytes(),
        # Android installs these beside the app's own libraries, where Hexloom looks for them.
        **{f"jni/{ABI}/{file.name}": file.read_bytes() for file in modules.glob("*_skel.so")},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path, help="the prefix of cmake --install")
    parser.add_argument("aar", type=Path)
    parser.add_argument("--version", required=True)
    parser.add_argument("--api", type=int, required=True, help="the build's API level")
    parser.add_argument("--ndk", type=int, required=True, help="the NDK's major version")
    options = parser.parse_args()
    try:
        contents = members(options.tree, options.version, options.api, options.ndk)
    except OSError as failure:
        parser.error(str(failure))
    with zipfile.ZipFile(options.aar, "w", zipfile.ZIP_DEFLATED) as aar:
        for name in sorted(contents):
            aar.writestr(name, contents[name])


if __name__ == "__main__":
    main()
