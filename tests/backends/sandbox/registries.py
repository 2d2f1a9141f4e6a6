"""Registries for cargo, npm and pip on loopback, each with the packages `one` and `two`.

It prints its port, and then a line for each request: the path, and the login that came with it.
"""

import base64
import hashlib
import io
import json
import tarfile
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FILES = {}


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        print(self.path, self.headers.get("Authorization", ""), flush=True)
        body = FILES.get(self.path, b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", "text/html" if self.path.endswith("/") else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "max-age=3600")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def tarball(top, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def add_crate(url, name):
    manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\n'
    crate = tarball(f"{name}-1.0.0", {"Cargo.toml": manifest, "src/lib.rs": f'pub const NAME: &str = "{name}";'})
    entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    FILES["/cargo/config.json"] = json.dumps({"dl": f"{url}/crates"}).encode()
    FILES[f"/cargo/3/{name[0]}/{name}"] = json.dumps(entry).encode()
    FILES[f"/crates/{name}/1.0.0/download"] = crate


def add_npm_package(url, name):
    manifest = {"name": name, "version": "1.0.0"}
    package = tarball("package", {"package.json": json.dumps(manifest), "index.js": f"module.exports = '{name}'"})
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(package).digest()).decode()
    version = manifest | {"dist": {"tarball": f"{url}/npm/{name}.tgz", "integrity": integrity}}
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    FILES[f"/npm/{name}"] = json.dumps(listing).encode()
    FILES[f"/npm/{name}.tgz"] = package


def add_wheel(name):
    packed, file = io.BytesIO(), f"{name}-1.0-py3-none-any.whl"
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(f"{name}.py", f"NAME = '{name}'")
        archive.writestr(f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        archive.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{name}-1.0.dist-info/RECORD", "")
    FILES[f"/pip/{name}/"] = f'<!DOCTYPE html><a href="/wheels/{file}">{file}</a>'.encode()
    FILES[f"/wheels/{file}"] = packed.getvalue()


server = ThreadingHTTPServer(("127.0.0.1", 0), Registry)
for package_name in ("one", "two"):
    add_crate(f"http://127.0.0.1:{server.server_port}", package_name)
    add_npm_package(f"http://127.0.0.1:{server.server_port}", package_name)
    add_wheel(package_name)
print(server.server_port, flush=True)
server.serve_forever()
