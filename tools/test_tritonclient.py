"""Drive a real `torchmem serve` with NVIDIA's tritonclient. `make serve-check` runs it.

The models are those of served_models.py, whose answers are plain arithmetic.
"""

import json
import os
import queue
import shutil
import subprocess
import threading
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

ROOT = Path(__file__).parents[1]
MODELS = ROOT / "manager/oip/internal/oiptest/testdata"
TOKEN = {"authorization": "Bearer sesame"}
INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
PAIR_CONFIG = """
max_batch_size: 8
input [{ name: "INPUT__0" data_type: TYPE_FP32 dims: [2] }, { name: "INPUT__1" data_type: TYPE_FP32 dims: [2] }]
output { name: "OUTPUT__0" data_type: TYPE_FP32 dims: [2] label_filename: "labels.txt" }
output [{ name: "OUTPUT__1" data_type: TYPE_FP32 dims: [2] }]
dynamic_batching {}
"""


class Server:
    def __init__(self, folder, *flags):
        self.folder = folder
        for name in "echo", "words", "dicts", "lookup":
            self.add(f"{name}.pt", name)
        self.add("pair/1/model.pt", "addsub")
        self.add("versioned/1/model.pt", "echo")
        self.add("versioned/3/model.pt", "total")
        (folder / "pair/config.pbtxt").write_text(PAIR_CONFIG)
        (folder / "versioned/config.pbtxt").write_text("version_policy { all {} }")
        (folder / "broken.pt").write_text("not a model")
        command = [ROOT / "bin/torchmem", "serve", "--models", folder, "--device=cpu", "--json", *flags]
        self.process = subprocess.Popen(
            [*command, "--http=127.0.0.1:0", "--grpc=127.0.0.1:0", "--max-request=1MiB"],
            env=os.environ | {"TORCHMEM_TOKEN": "sesame"},
            stderr=subprocess.PIPE,
            text=True,
        )
        self.workers = queue.Queue()
        threading.Thread(target=self.read_log, daemon=True).start()
        self.addresses = self.workers.get(timeout=60)

    def add(self, path, model):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(MODELS / f"{model}.pt", self.folder / path)

    def read_log(self):
        for line in self.process.stderr:
            print(line, end="")
            if '"msg":"serving"' in line:
                self.workers.put(json.loads(line))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        assert self.process.wait(timeout=60) == 0


class Client:
    """Gives tritonclient's two modules one face, and sends the token."""

    def __init__(self, server, encoding):
        self.grpc, self.binary = encoding == "grpc", encoding == "binary"
        self.module = tritonclient.grpc if self.grpc else tritonclient.http
        self.triton = self.module.InferenceServerClient(server.addresses["grpc" if self.grpc else "http"])

    def __getattr__(self, name):
        return lambda *args, **keywords: getattr(self.triton, name)(*args, headers=dict(TOKEN), **keywords)

    def describe(self, what, *args):
        return getattr(self, f"get_{what}")(*args, **({"as_json": True} if self.grpc else {}))

    def index(self):
        index = self.describe("model_repository_index")
        return {(m["name"], m.get("version")): m["state"] for m in (index["models"] if self.grpc else index)}

    def inputs(self, arrays, datatype=None):
        for name, array in arrays.items():
            tensor = self.module.InferInput(name, list(array.shape), datatype or np_to_triton_dtype(array.dtype))
            yield tensor.set_data_from_numpy(array, **self.encoding())

    def encoding(self):
        return {} if self.grpc else {"binary_data": self.binary}

    def call(self, model, arrays, outputs=("OUTPUT__0",), datatype=None, **keywords):
        wanted = [self.module.InferRequestedOutput(name, **self.encoding()) for name in outputs]
        result = self.infer(model, list(self.inputs(arrays, datatype)), outputs=wanted, **keywords)
        return [result.as_numpy(name) for name in outputs]

    def refuses(self, http_status, grpc_code, cause, call):
        with pytest.raises(InferenceServerException) as raised:
            call()
        assert raised.value.status() == (f"StatusCode.{grpc_code}" if self.grpc else str(http_status))
        assert cause in raised.value.message()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("models")) as server:
        yield server


@pytest.fixture(params=["json", "binary", "grpc"])
def client(request, server):
    client = Client(server, request.param)
    yield client
    client.triton.close()


def same(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("datatype", ["BOOL", *INTEGERS, "FP16", "FP32", "FP64"])
def test_numbers_come_back_exactly(client, datatype):
    dtype = triton_to_np_dtype(datatype)
    if datatype == "BOOL":
        values = [True, False, False, True]
    elif datatype in INTEGERS:
        values = [np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max - 1, 7]
    else:
        values = [np.finfo(dtype).min, np.finfo(dtype).max, np.finfo(dtype).tiny, 1 / 3]
    x = np.array(values, dtype).reshape(2, 1, 2)
    same(client.call("echo", {"x": x})[0], x)
    assert client.call("echo", {"INPUT__0": x[:0]})[0].shape == (0, 1, 2)


def test_a_large_response(client):
    x = np.arange(100_000, dtype=np.int32)
    same(client.call("echo", {"x": x})[0], x)


def test_bfloat16(client):
    if not (client.grpc or client.binary):
        pytest.skip("tritonclient sends BF16 only as binary")
    x = floats(1.5, -2, 2.0**100)
    same(client.call("echo", {"x": x}, datatype="BF16")[0], x)


def test_bytes(client):
    words = np.array([word.encode() for word in ("tea", "", 'é "\n')], object)
    shouted, lengths = client.call("words", {"words": words}, ["OUTPUT__0", "OUTPUT__1"])
    assert [word if isinstance(word, bytes) else word.encode() for word in shouted] == [word + b"!" for word in words]
    assert list(lengths[:2]) == [3, 0]


def test_names_and_chosen_outputs(client):
    a, b = floats([5, 7]), floats([1, 2])
    same(client.call("dicts", {"b": b, "a": a}, ["difference", "sum"]), [a - b, a + b])
    same(client.call("pair", {"INPUT__1": b, "INPUT__0": a}, ["OUTPUT__1"])[0], a - b)
    result = client.infer("pair", list(client.inputs({"INPUT__0": a, "INPUT__1": b})), request_id="r1")
    same([result.as_numpy("OUTPUT__0"), result.as_numpy("OUTPUT__1")], [a + b, a - b])
    assert (result.get_response().id if client.grpc else result.get_response()["id"]) == "r1"


def test_classes(client, server):
    (server.folder / "pair/labels.txt").write_text("left\nright\n")
    inputs = client.inputs({"INPUT__0": floats([1, 5], [4, 0]), "INPUT__1": floats([1, 2], [0.5, 1])})
    wanted = client.module.InferRequestedOutput("OUTPUT__0", class_count=1, **client.encoding())
    classes = client.infer("pair", list(inputs), outputs=[wanted]).as_numpy("OUTPUT__0")
    assert classes.astype(str).tolist() == [["7.000000:1:right"], ["4.500000:0:left"]]


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compression(client, algorithm):
    x = np.zeros(5000, np.int32)
    keyword = "compression_algorithm" if client.grpc else "request_compression_algorithm"
    same(client.call("echo", {"x": x}, **{keyword: algorithm})[0], x)


def test_health_needs_no_token(client):
    assert all(client.triton.is_server_live() and client.triton.is_server_ready() for _ in range(300))
    client.refuses(401, "UNAUTHENTICATED", "token", client.triton.get_server_metadata)


def test_metadata(client):
    assert "model_repository" in client.describe("server_metadata")["extensions"]
    first = client.describe("model_metadata", "pair")["inputs"][0]
    assert (first["name"], first["datatype"], [int(n) for n in first["shape"]]) == ("INPUT__0", "FP32", [-1, 2])
    config = client.describe("model_config", "pair")
    config = config["config"] if client.grpc else config
    assert (config["max_batch_size"], config["output"][1]["data_type"]) == (8, "TYPE_FP32")


def test_versions(client):
    x = floats(1, 2, 3)
    assert client.describe("model_metadata", "versioned")["versions"] == ["1", "3"]
    assert [client.is_model_ready("versioned", v) for v in ("", "1", "2", "3")] == [True, True, False, True]
    same(client.call("versioned", {"x": x}, model_version="1")[0], x)
    assert client.call("versioned", {"x": x}, model_version="3")[0] == 6
    assert client.call("versioned", {"x": x})[0] == 6
    client.refuses(404, "NOT_FOUND", "no version", lambda: client.call("versioned", {"x": x}, model_version="2"))


def test_repository(client, server):
    name, x = f"new{time.monotonic_ns()}", floats(1, 2)
    assert not client.is_model_ready(name)
    server.add(f"{name}/1/model.pt", "echo")
    client.load_model(name)
    same(client.call(name, {"x": x})[0], x)
    server.add(f"{name}/2/model.pt", "total")
    client.load_model(name)
    assert client.call(name, {"x": x})[0] == 3
    assert (client.index()[name, "2"], client.index()["broken", "1"]) == ("READY", "UNAVAILABLE")

    client.unload_model(name)
    assert client.index()[name, "2"] == "UNAVAILABLE"
    client.refuses(400, "FAILED_PRECONDITION", "unloaded", lambda: client.call(name, {"x": x}))
    client.refuses(400, "UNIMPLEMENTED", "uploaded", lambda: client.load_model(name, config="{}"))
    client.load_model(name)
    assert client.is_model_ready(name)


def test_errors(client):
    x, call, refuses = floats(1, 2), client.call, client.refuses
    refuses(404, "NOT_FOUND", "absent", lambda: call("absent", {"x": x}))
    refuses(404, "NOT_FOUND", "absent", lambda: client.load_model("absent"))
    refuses(400, "FAILED_PRECONDITION", "broken", lambda: call("broken", {"x": x}))
    refuses(400, "INVALID_ARGUMENT", 'no input "y"', lambda: call("echo", {"y": x}))
    refuses(400, "INVALID_ARGUMENT", 'no output "z"', lambda: call("echo", {"x": x}, ["z"]))
    refuses(400, "INVALID_ARGUMENT", "INPUT__0", lambda: call("pair", {"INPUT__0": floats([1, 2, 3])}))
    refuses(400, "INVALID_ARGUMENT", "out of range", lambda: call("lookup", {"ids": np.array([[100]])}))
    refuses(413, "RESOURCE_EXHAUSTED", "limit", lambda: call("echo", {"x": np.ones(1 << 19, np.float32)}))
    same(call("lookup", {"ids": np.array([[4]])})[0], floats([40]))


def test_stream(server):
    client, answers = Client(server, "grpc"), queue.Queue()
    client.start_stream(lambda result, error: answers.put(error or result.as_numpy("OUTPUT__0")))
    for i, model in enumerate(["echo", "absent", "echo"]):
        client.triton.async_stream_infer(model, list(client.inputs({"x": floats(i)})))
    first, failure, last = (answers.get(timeout=60) for _ in range(3))
    client.triton.close()
    assert (first, last) == (0, 2) and "absent" in failure.message()


def test_kept_connections_outlive_idle_releases(tmp_path):
    with Server(tmp_path, "--release-after=300ms") as server:
        clients = [Client(server, encoding) for encoding in ("binary", "grpc")]
        for i in range(3):
            for client in clients:
                same(client.call("echo", {"x": floats(i)})[0], floats(i))
            server.workers.get(timeout=60)


def test_promtool_accepts_the_metrics(tmp_path):
    with Server(tmp_path) as server:
        for awake in False, True:
            request = urllib.request.Request(f"http://{server.addresses['http']}/metrics", headers=TOKEN)
            page = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read()
            assert (b'torchmem_model_resident{model="echo"} 1' in page) == awake
            subprocess.run(["promtool", "check", "metrics"], input=page, check=True)
            Client(server, "json").call("echo", {"x": floats(1)})
