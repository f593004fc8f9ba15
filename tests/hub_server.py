"""A Hugging Face Hub on this machine, which serves one dataset and notes the files that are fetched."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "c0ffee" + "0" * 34


def _handler(name, files, fetched):
    def entry(path):
        oid = hashlib.sha1(files[path]).hexdigest()
        return {"type": "file", "path": path, "size": len(files[path]), "oid": oid}

    def listing(folder):
        inside = [path for path in files if path.startswith(folder)]
        folders = {path.rpartition("/")[0] for path in inside} - {folder.rstrip("/")}
        return [*map(entry, inside), *({"type": "directory", "path": each, "oid": COMMIT} for each in folders)]

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def reply(self, status, body, **headers):
            self.send_response(status)
            for key, value in (headers | {"Content-Length": len(body), "X-Repo-Commit": COMMIT}).items():
                self.send_header(key.replace("_", "-"), str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        def answer(self):
            path = unquote(urlsplit(self.path).path)
            file = path.partition("/resolve/")[2].partition("/")[2]
            if "/tree/" in path:
                self.reply(200, json.dumps(listing(path.partition("/tree/")[2].partition("/")[2])).encode())
            elif "/paths-info/" in path:
                asked = unquote(self.rfile.read(int(self.headers["Content-Length"])).decode())
                self.reply(200, json.dumps([entry(each) for each in files if each in asked]).encode())
            elif path.startswith(f"/api/datasets/{name}"):
                siblings = [{"rfilename": each} for each in files]
                self.reply(200, json.dumps({"id": name, "sha": COMMIT, "siblings": siblings}).encode())
            elif file in files:
                if self.command == "GET":
                    fetched.append(file)
                self.reply(200, files[file], ETag=f'"{entry(file)["oid"]}"')
            else:
                self.reply(404, b"", X_Error_Code="EntryNotFound")

        do_GET = do_HEAD = do_POST = answer  # noqa: N815

    return Handler


@contextmanager
def hub(name, files):
    """Yields its address, and the list of the files that have been fetched."""
    fetched = []
    with ThreadingHTTPServer(("127.0.0.1", 0), _handler(name, files, fetched)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", fetched
        finally:
            server.shutdown()
